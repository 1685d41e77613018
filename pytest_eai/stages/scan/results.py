"""Turns the first round's replies into findings, and those into a result for each probe."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pytest_eai.records.faults import remedy_for
from pytest_eai.records.probes import ProbeFinding, ProbeResult, ProbeSet
from pytest_eai.records.words import counted
from pytest_eai.stages.scan import experiments, mixes, rates, scope, tracing
from pytest_eai.stages.scan.asking import Outcome
from pytest_eai.stages.scan.causes import by_symptom
from pytest_eai.stages.scan.follow_up import EASY_PROBES, FollowUp, Found
from pytest_eai.stages.scan.live_reference import LiveReference, ask_reference, retest, takes
from pytest_eai.stages.scan.misses import MISPLACED, REFUSED_ONCE, RETRIED
from pytest_eai.stages.scan.probes import framing
from pytest_eai.stages.scan.rounds import FirstRound
from pytest_eai.stages.scan.shapes import DRAWN
from pytest_eai.wire.examples import Examples

_EXAMPLES = 3


async def follow_up_on(first: FirstRound) -> tuple[FollowUp, list[Found]]:
    """Asks again wherever the first round missed, and returns what that shows of the server."""
    follow_up = FollowUp(first.asker, first.outcomes, first.easy)
    follow_up.may_be_weak = not first.shows_no_model
    is_parallel = first.asker.client.concurrency > 1
    load = await rates.under_load(follow_up, first.burst) if is_parallel else None
    await follow_up.run()
    steady = [each for each in follow_up.found if each.repeatable]
    found = [*steady, *await rates.intermittent(follow_up)]
    passing = [await rates.passing_errors(follow_up, sign) for sign in (RETRIED, REFUSED_ONCE)]
    found += filter(None, [load, *passing])
    first.note_gaps(each for one in found for each in one.explains)
    follow_up.has_broken_down = bool(found) and await experiments.has_broken_down(follow_up)
    await asyncio.gather(*(experiments.check_triggers(follow_up, f) for f in found if f.explains))
    found += framing.findings(follow_up.first, first.asker) if first.runs(framing.PROBE) else ()
    return follow_up, [*found, *rates.uneven(follow_up.first), *rates.split_counts(first.same)]


async def compared(
    first: FirstRound,
    follow_up: FollowUp,
    found: list[Found],
    live: FollowUp | None,
    theirs: ProbeSet | None,
) -> list[Found]:
    """Adds what a live reference's replies and any reference's measures show, and finds causes."""
    if live:
        there = {(each.miss.key, repr(each.case)) for each in live.missed}
        found += await follow_up.follow_new(lambda e: (e.miss.key, repr(e.case)) not in there)
    elif theirs and any(each.name == DRAWN for each in theirs.results):
        # Who said what is hard for a model, so one saved reply that was right shows too little.
        found += await follow_up.follow_new(
            lambda each: each.miss.key not in theirs.seen and each.miss.sign != MISPLACED
        )
    if live:
        reference = LiveReference(live, follow_up)
        await asyncio.gather(*(ask_reference(each, follow_up, reference) for each in found))
        decided = await retest(follow_up, reference)
        await asyncio.gather(*(experiments.check_triggers(follow_up, each) for each in decided))
        signs = {each.miss.sign for each in decided}
        is_faint = [e for e in found if e.miss.rare and not e.repeatable and e.miss.sign in signs]
        found = [*(each for each in found if each not in is_faint), *decided]
    is_hosted = first.asker.client.endpoint.hosted
    measures = theirs.measures if theirs else {}
    for each in (each for each in found if each.basis == "unsupported" and not is_hosted):
        is_taken = mixes.is_taken(each, first.asker, measures)
        if is_taken or (live and await takes(each, follow_up, reference)):
            each.basis, each.shared, each.miss = "fault", False, replace(each.miss, rare=True)
    own = [e for e in found if e.basis == "fault" or (e.basis == "habit" and e.shared is False)]
    await experiments.find_causes(follow_up, [each for each in own if not each.shared])
    gaps = mixes.differences(first.outcomes, first.measures, measures, found, is_hosted=is_hosted)
    return [*found, *gaps]


def results_of(
    names: Sequence[str],
    first: FirstRound,
    follow_up: FollowUp,
    found: Sequence[Found],
    examples: Examples,
) -> ProbeSet:
    """Builds the results of the named probes."""
    tracing.assign_causes(found, follow_up.first)
    findings = [_finding(each, follow_up, examples) for each in found]
    by_probe = defaultdict(list)
    is_whole = rates.EVERY_REPLY in names
    for each, finding in zip(found, findings, strict=True):
        for n, probe in enumerate(_probes_of(each, names)):
            by_probe[probe].append(replace(finding, examples=()) if n and is_whole else finding)
    return ProbeSet(
        tuple(_result(name, first, follow_up, by_probe[name], examples) for name in names),
        weak=any(map(follow_up.is_weak, EASY_PROBES)),
        seen=follow_up.keys_seen(),
        measures=first.measures,
        samples={name: examples.of(exchange) for name, exchange in first.samples.items()},
        untested=tuple(
            dict.fromkeys(f"{name}: {why}" for name in names for why in first.untested[name])
        ),
    )


def _probes_of(found: Found, names: Sequence[str]) -> list[str]:
    """Chooses the probes to list a finding under, among those that the run reports."""
    if not (found.repeatable or found.miss.probe) and rates.EVERY_REPLY in names:
        return [rates.EVERY_REPLY]
    named = found.miss.probe
    own = named if named and named in names else found.outcomes[0].case.probe
    probes = dict.fromkeys([own, *(each.probe for each in found.explains)])
    return [probe for probe in probes if probe in names]


def _finding(found: Found, follow_up: FollowUp, examples: Examples) -> ProbeFinding:
    miss, at_reference = found.miss, found.at_reference
    part, remedy = found.cause or ("", "")
    exchanges = list({id(e.exchange): e.exchange for e in found.outcomes + found.explains}.values())
    shown = [examples.of(exchanges[0], at_reference), *map(examples.of, exchanges[1:_EXAMPLES])]
    needed = [*found.triggers, *(found.features if found.repeatable else ())]
    exposed = rates.exposed(found, follow_up.first) if found.explains else []
    first = [found.is_shown_by(e) for e in exposed if scope.all_hold(needed, e.case.features)]
    return ProbeFinding(
        miss.code, miss.sign, miss.what, found.basis, miss.subject, tuple(found.triggers),
        remedy or remedy_for(miss.code, miss.sign), miss.rare, miss.tokens, found.misses,
        found.tries, found.shared, tuple(shown), features=tuple(found.features),
        first_tries=(sum(first), len(first)) if first else None, tried=found.tried.strip(),
        part=part, fails_if_new=miss.rare and not miss.tolerated,
        may_be_effect=tracing.may_be_effect(found),
    )  # fmt: skip


def _result(
    name: str,
    first: FirstRound,
    follow_up: FollowUp,
    findings: list[ProbeFinding],
    examples: Examples,
) -> ProbeResult:
    is_all = name == rates.EVERY_REPLY
    outcomes = [each for each in follow_up.first if is_all or each.case.probe == name]
    missed = [each for each in follow_up.missed if each.counted and (is_all or each.probe == name)]
    slips = list({id(e.exchange): e for e in missed if e not in follow_up.explained}.values())
    if slips:
        signs = [each.miss.sign for each in slips]
        usual = [each for each in slips if each.miss.sign == max(signs, key=signs.count)]
        miss, shown = usual[0].miss, tuple(examples.of(each.exchange) for each in usual[:2])
        part, remedy = by_symptom(miss.code, miss.sign)
        rate = ProbeFinding(
            miss.code, "rate", miss.what, "rate", name, remedy=remedy, examples=shown, part=part
        )
        findings = [*findings, replace(rate, misses=len(slips), tries=len(outcomes))]
    status, detail = first.reports.get(name) or ("passed", _detail(outcomes, is_all))
    if slips and status == "passed":
        detail += f" ({len(slips)} missed, as a model may by itself)"
    result = ProbeResult(
        name, status, detail,
        seconds=max((each.seconds for each in outcomes), default=0.0),
        findings=tuple(findings), replies=len(outcomes),
        missed=len({id(each.exchange) for each in missed}), slips=len(slips),
    )  # fmt: skip
    if name in first.unmeasured:
        why, request = first.unmeasured[name]
        curl = examples.curl(request) if request else None
        return replace(result, status="unmeasured", detail=why, curl=curl)
    is_judged = status != "passed" or (name in first.reports and not outcomes)
    if not is_judged and (skipped := _reason_to_skip(name, outcomes, first, follow_up)):
        return replace(result, status="skipped", detail=skipped)
    return result


def _reason_to_skip(
    name: str, outcomes: Sequence[Outcome], first: FirstRound, follow_up: FollowUp
) -> str:
    if not outcomes:
        return next(iter(first.untested[name]), "the probes that it builds on got no usable reply")
    if all(each.inconclusive and not each.misses for each in outcomes):
        return "the model's replies show nothing either way"
    mostly_misses = 2 * sum(bool(each.counted) for each in outcomes) > len(outcomes)
    if first.burst and name != rates.EVERY_REPLY and mostly_misses and follow_up.is_weak(name):
        return "the model is too weak for this: only a fault that no model can cause would show"
    return ""


def _detail(outcomes: Sequence[Outcome], is_all: bool) -> str:
    said = next((each.detail for each in outcomes[::-1] if each.detail), "")
    return said if said and not is_all else counted(len(outcomes), "case")
