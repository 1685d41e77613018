"""From what a scan found at an endpoint, and at its reference, to a gate and notes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from pytest_eai.records.faults import NoteCode, capitalised, remedy_for, remedy_for_customer
from pytest_eai.records.probes import ProbeFinding, ProbeResult, ProbeSet, Status
from pytest_eai.records.run import REFERENCE, Measurement
from pytest_eai.records.summary import Gate, Note
from pytest_eai.records.words import counted, listed, sentence
from pytest_eai.stages.scan.asking import HEEDS_SWITCH
from pytest_eai.stages.scan.blame import STRAYS_TO_FAIL, Facts, Rule, blame
from pytest_eai.stages.scan.causes import MODES, RENDERING, cause_of
from pytest_eai.stages.scan.live_reference import LIKE_RATE
from pytest_eai.stages.scan.misses import REFUSED
from pytest_eai.stages.scan.probes import counts
from pytest_eai.stages.scan.probes.reasoning import BESIDE, GROWN, GROWTH, THOUGHT
from pytest_eai.stages.scan.rates import ALPHA, EVERY_REPLY, excess_p_value
from pytest_eai.stages.scan.roots import GARBLES, root_of, spoils_everything
from pytest_eai.stages.scan.scope import covers, id_of, is_intermittent

_GRAVEST_FIRST: tuple[Status, ...] = ("failed", "unmeasured", "warned", "accepted", "excused")
_LEADS: dict[Status, str] = {
    "failed": "",
    "warned": "Warning: ",
    "accepted": "Accepted: ",
    "excused": "Excused: ",
}
_AT_A_PROVIDER = (
    "It is a hosted service. A finding's curl command shows the fault to its provider. Once you "
    "have worked around one, list its id under `accept:` in endpoints.yaml."
)
_FAR_SHORTER = 0.4
_LIKE_GROWTH = 1.4
_EXAMPLES = 3
_MOST_TRIGGERS = 5
_MOST_EFFECTS = _MOST_CONDITIONS = 3
_SUBJECTS_SHOWN = 6


@dataclass(frozen=True)
class ScanVerdict:
    gate: Gate
    reason: str | None = None
    notes: tuple[Note, ...] = ()  # those that fail it first
    probes: tuple[ProbeResult, ...] = ()
    remarks: tuple[str, ...] = ()


class _Hosted(NamedTuple):
    endpoint: bool
    reference: bool


class _Judged(NamedTuple):
    finding: ProbeFinding
    shared: bool | None  # whether the reference has it too
    rule: Rule


def judge_scan(endpoint: Measurement, reference: Measurement | None) -> ScanVerdict:
    """Judges an endpoint's scan, beside any reference's. It passes only on what was measured."""
    own = endpoint.probes
    if own is None:
        return ScanVerdict("undecided", sentence(endpoint.stopped or "No probe was sent"))
    theirs = reference.probes if reference and not endpoint.same_as_reference else None
    hosts = _Hosted(endpoint.hosted, bool(reference and reference.hosted))
    judged = [list(_findings(result, own, theirs, hosts)) for result in own.results]
    every = [each for of in judged for each in of]
    probes = tuple(
        _with_findings(result, [_worded(each, every, hosts) for each in of])
        for result, of in zip(own.results, judged, strict=True)
    )
    distinct: dict[tuple[str, Status], ProbeFinding] = {}
    for finding in (each for probe in probes for each in probe.findings):
        distinct.setdefault((finding.id, finding.status), finding)
    findings = sorted(distinct.values(), key=spoils_everything, reverse=True)
    # With no reasoning parser a grammar starts at once, and other findings follow from that.
    findings.sort(key=_shows_no_reasoning_parser, reverse=True)
    notes, statuses = tuple(_notes(findings)), {probe.status for probe in probes}
    remarks = tuple(_remarks(own, findings))
    if "failed" in statuses:
        if endpoint.hosted:
            remarks = (_AT_A_PROVIDER, *remarks)
        codes = dict.fromkeys(each.code for each in findings if each.status == "failed")
        return ScanVerdict(
            "fail", f"The scan found {listed(codes)}." if codes else None, notes, probes, remarks
        )
    is_measured = bool(statuses - {"skipped"}) and "unmeasured" not in statuses
    is_all = not (endpoint.results or endpoint.drift or endpoint.name == REFERENCE)
    if is_measured and own.seed is not None and is_all:
        remarks += (_reach(own, has_reference=theirs is not None),)
    return ScanVerdict("pass" if is_measured else "undecided", None, notes, probes, remarks)


def _shows_no_reasoning_parser(finding: ProbeFinding) -> bool:
    return finding.sign == "inline-reasoning" and MODES.issuperset(finding.triggers)


def _findings(
    result: ProbeResult, own: ProbeSet, theirs: ProbeSet | None, hosted: _Hosted
) -> Iterator[_Judged]:
    other = _result_of(theirs, result.name) if theirs else None
    for each in (each for each in result.findings if each.basis != "rate"):
        yield _judged(each, _is_shared(each, other, own, theirs) if theirs else None, own, hosted)
    for each in _beside(result, own, theirs) if theirs else ():
        yield _judged(each, False, own, hosted)


def _with_findings(result: ProbeResult, findings: Sequence[ProbeFinding]) -> ProbeResult:
    status = next(
        (s for s in _GRAVEST_FIRST if s in {result.status, *(f.status for f in findings)}),
        result.status,
    )
    result = replace(result, findings=tuple(findings))
    if telling := [each for each in findings if each.status == status]:
        examples = [example for each in telling for example in each.examples]
        is_shown = examples and status in ("failed", "warned")
        curl = (examples[0].replay or examples[0].curl) if is_shown else None
        detail = " ".join(_told(telling)).rstrip(".")
        if not examples:  # another probe has them
            detail = f"it too found {listed(dict.fromkeys(each.id for each in telling))}"
        return replace(result, status=status, detail=detail, curl=curl)
    if status == "passed" and (left := [each for each in findings if each.examples]):
        # Its one case shows nothing, or else the others passed.
        if result.replies == 1:
            return replace(result, status="skipped", detail=" ".join(_told(left)).rstrip("."))
        return replace(result, detail=f"{result.detail}. {' '.join(_told(left))}".rstrip("."))
    return result


def _result_of(probes: ProbeSet, name: str) -> ProbeResult | None:
    return next((each for each in probes.results if each.name == name), None)


def _excess(result: ProbeResult, own: ProbeSet, theirs: ProbeSet) -> Iterator[ProbeFinding]:
    """Yields a probe's slips as a finding, if there are clearly more than at the reference."""
    other = _result_of(theirs, result.name)
    for finding in result.findings:
        if finding.basis == "rate" and other and other.replies:
            # A weak model's misses are not followed up, so none of them is explained.
            missed = other.missed if own.weak or theirs.weak else other.slips
            if excess_p_value(finding.misses, finding.tries, missed, other.replies) < ALPHA:
                what = (
                    f"{finding.misses} of {finding.tries} replies are wrong, against {missed} of "
                    f"{other.replies} at the reference. In one, {finding.what}"
                )
                yield replace(finding, what=what)


def _beside(result: ProbeResult, own: ProbeSet, theirs: ProbeSet) -> Iterator[ProbeFinding]:
    """Yields the findings that only a comparison shows."""
    for finding in _excess(result, own, theirs):
        # A model that copies plain text worse gets calls wrong too, whatever its parser does.
        everywhere = (each for probe in own.results for each in _excess(probe, own, theirs))
        cause = next((each for each in everywhere if each.code == "garbled-output"), finding)
        yield replace(finding, code=cause.code, remedy=cause.remedy, part=cause.part)
    found: list[tuple[str, ProbeFinding]] = []
    if result.name == counts.PROBE:
        found = [
            (each.subject, each) for each in counts.count_findings(own.measures, theirs.measures)
        ]
    tokens, usual = own.measures.get(THOUGHT), theirs.measures.get(THOUGHT, 0)
    if result.name == THOUGHT and tokens is not None and tokens < _FAR_SHORTER * usual:
        what = f"the reasoning is far too short: replies have {tokens:,.0f} output tokens, and "
        what = what if tokens else "no reasoning arrives, while replies have "
        what += f"{usual:,.0f} {'' if tokens else 'output tokens '}at the reference"
        remedy = remedy_for("short-reasoning")
        found = [(THOUGHT, ProbeFinding("short-reasoning", "shorter", what, remedy=remedy))]
    heeds = own.measures.get(HEEDS_SWITCH), theirs.measures.get(HEEDS_SWITCH)
    if result.name == BESIDE and usual and heeds == (0, 1):
        what = "the model reasons though chat_template_kwargs turns thinking off, which works at "
        what += "the reference"
        remedy = remedy_for("prompt-template")
        found = [(HEEDS_SWITCH, ProbeFinding("prompt-template", "switch", what, remedy=remedy))]
    for name, finding in found:
        there = theirs.samples.get(name)
        example = replace(own.samples[name], reference_reply=there.reply if there else None)
        part, _ = cause_of(finding.code, finding.sign, ()) or ("", "")
        is_tokenizer = finding.remedy == remedy_for("prompt-template", "tokenizer")
        yield replace(finding, examples=(example,), part="the tokenizer" if is_tokenizer else part)


def _is_shared(
    finding: ProbeFinding, other: ProbeResult | None, own: ProbeSet, theirs: ProbeSet
) -> bool | None:
    """Says whether the reference has a finding too, or gives None if it cannot tell."""
    growth, usual = own.measures.get(GROWTH, math.inf), theirs.measures.get(GROWTH, math.inf)
    like_growth = min(GROWN**2, _LIKE_GROWTH * max(1, growth))
    if finding.sign == "effort" and growth < GROWN and usual < like_growth:
        return True  # or two endpoints that both sit at the threshold would part by chance
    if finding.shared is not None:
        return finding.shared
    there = [each for result in theirs.results for each in result.findings]
    if any(_excuses(each, finding) for each in there):
        return True
    if other and is_intermittent(finding) and other.missed >= LIKE_RATE * other.replies:
        # It may have several findings, each with its triggers, that cover the probe between them.
        steady = {(each.code, each.sign) for each in other.findings if not is_intermittent(each)}
        if steady == {(finding.code, finding.sign)}:
            return True
    refused = {each for one in there if one.basis == "unsupported" for each in one.triggers}
    if not other or other.status != "passed" or theirs.weak or refused & set(finding.triggers):
        return None
    if (
        finding.basis == "habit" or finding.rare
    ) and f"{finding.sign}/{finding.subject}" in theirs.seen:
        # Its model does the same in other requests, and only a narrower finding says in which.
        return False if any(covers(id_of(finding), each) for each in there) else None
    return False


def _excuses(theirs: ProbeFinding, ours: ProbeFinding) -> bool:
    """Says whether a reference's finding is as wide as an endpoint's, and about as frequent."""
    if not covers(id_of(theirs, with_rate=False), ours):
        return False
    if not is_intermittent(theirs) and not covers(id_of(ours, with_rate=False), theirs):
        return True  # it fails more kinds of request, on every try
    counts = ours.misses, ours.tries, theirs.misses, theirs.tries
    if ours.first_tries and theirs.first_tries:
        counts = *ours.first_tries, *theirs.first_tries
    misses, tries, other_misses, other_tries = counts
    if is_intermittent(theirs) and not is_intermittent(ours):
        return other_misses * tries >= LIKE_RATE * misses * other_tries
    return excess_p_value(*counts) >= ALPHA


def _judged(finding: ProbeFinding, shared: bool | None, own: ProbeSet, hosted: _Hosted) -> _Judged:
    rule = blame(
        Facts(
            REFUSED if finding.basis == "unsupported" else finding.sign,
            may_be_sound=finding.basis == "habit",
            rare=finding.rare,
            optional=finding.basis == "unsupported",
            at_reference=shared,
            accepted=any(covers(entry, finding) for entry in own.accept),
            is_new=finding.fails_if_new and shared is False and not hosted.reference,
        )
    )
    return _Judged(finding, shared, rule)


def _worded(judged: _Judged, every: Sequence[_Judged], hosted: _Hosted) -> ProbeFinding:
    """Gives a finding its id, its status and its text. An effect is fixed at its root."""
    finding, shared, rule = judged
    faults = [each.finding for each in every if each.rule.status in ("failed", rule.status)]
    root = finding if rule.ending or hosted.endpoint else root_of(finding, faults)
    finding = replace(finding, remedy=root.remedy, part=root.part, is_effect=root is not finding)
    if hosted.endpoint:  # its customer can mend no part of it
        finding = replace(finding, remedy=remedy_for_customer(finding.code, finding.sign), part="")
    said = [finding.what]
    if finding.tries > 1 and finding.basis != "rate":
        unit = "tries" if finding.tries < 200 else "replies"
        said.append(f"This happened in {finding.misses} of {finding.tries} {unit}")
    if len(finding.triggers) > _MOST_TRIGGERS:  # they are only what it happened to have
        said.append("Only a request with many features showed it")
    elif when := _when(finding.triggers):
        said.append(f"It happens only {when}")
    if (
        finding.shared is False
        and not shared
        and finding.tries > 1
        and not is_intermittent(finding)
        and "At the reference" not in finding.tried
    ):
        said.append("The reference gets it right")
    said += [finding.tried, *([rule.ending] if rule.ending else _advice(finding))]
    text = " ".join(map(sentence, filter(None, said)))
    return replace(finding, id=id_of(finding), status=rule.status, text=text)


def _when(triggers: Sequence[str]) -> str:
    words = [f"when {each}" if each in MODES else each for each in triggers if each != "slightly"]
    return listed(words) if words else ""


def _advice(finding: ProbeFinding) -> list[str]:
    part = finding.part and f"This points to {finding.part}"
    return [sentence(each) for each in (part, finding.remedy) if each]


def _told(findings: Sequence[ProbeFinding]) -> Iterator[str]:
    """Words one finding of each sign in full, and then what else that sign hits."""
    by_sign = defaultdict(list)
    said: set[str] = set()
    for each in findings:
        key = each.triggers if each.basis == "unsupported" else ()
        by_sign[each.code, each.sign, key].append(each)
    for n, (first, *rest) in enumerate(by_sign.values()):
        advice = [each for each in _advice(first) if each not in said and each in first.text]
        said.update(advice)
        text, elsewhere = _with_others(first, rest)
        if not n:
            yield text
        elif n > _MOST_EFFECTS and not advice:
            continue  # its id still stands at the end
        elif first.part and not advice:
            when = _when(first.triggers) if len(first.triggers) <= _MOST_TRIGGERS else ""
            yield sentence(f"Another effect{when and f', {when}'}: {first.what}")
        else:
            yield capitalised(text.removesuffix("" if advice else sentence(first.remedy)).rstrip())
        subjects = dict.fromkeys(
            e.subject or "other requests" for e in rest if e.subject != first.subject
        )
        if shown := list(subjects)[:_SUBJECTS_SHOWN]:
            more = [f"{len(subjects) - len(shown)} more"] if len(subjects) > len(shown) else []
            hit = [f"{each})".replace(", ", " (", 1) if ", " in each else each for each in shown]
            yield f"It also affects {listed([*hit, *more])}."
        yield from elsewhere


def _with_others(first: ProbeFinding, rest: Sequence[ProbeFinding]) -> tuple[str, list[str]]:
    """Gives a finding's text, which says "only" if it is so, and where else its sign shows."""
    simple = (each for each in _widest([first, *rest]) if len(each.triggers) <= _MOST_TRIGGERS)
    alike = (each for each in simple if each.subject == first.subject)
    others = [_when(each.triggers) for each in alike if not {*first.triggers} <= {*each.triggers}]
    if not others:
        return first.text, []
    only = f" {sentence(f'It happens only {_when(first.triggers)}')}"
    if not all(others):  # one of them needs nothing
        return first.text.replace(only, ""), []
    others = list(dict.fromkeys(others))
    shown, more = others[:_MOST_CONDITIONS], len(others) - _MOST_CONDITIONS
    shown += [f"in {counted(more, 'other kind')} of request"] if more > 0 else []
    text = first.text.replace(only, only.replace(" only", "", 1))
    return text, [f"It also happens {', or '.join(shown)}."]


def _widest(findings: Sequence[ProbeFinding]) -> list[ProbeFinding]:
    """Leaves out the findings that another's id covers."""
    kept: list[ProbeFinding] = []
    for finding in sorted(findings, key=lambda each: each.id):
        if not any(covers(each.id, finding) for each in kept):
            kept = [*(each for each in kept if not covers(finding.id, each)), finding]
    return kept


def _notes(findings: Sequence[ProbeFinding]) -> Iterator[Note]:
    for status, lead in _LEADS.items():
        by_cause = defaultdict(list)
        for each in findings:
            if each.status == status:
                by_cause[each.part or each.code].append(each)
        for alike in by_cause.values():
            if alike[0].part != RENDERING.part:  # what a template does to text is one more effect
                alike.sort(key=lambda each: (each.code not in GARBLES, each.code != GARBLES[0]))
            alike.sort(key=lambda each: each.is_effect)
            code = alike[0].code
            ids = [each.id for each in _widest(alike)]
            text = " ".join(_told(alike))
            yield Note(
                cast(NoteCode, code),
                f"{lead + text if lead else capitalised(text)} [{', '.join(ids)}]",
                examples=tuple(e for each in alike for e in each.examples[:1])[:_EXAMPLES],
                status=status,
            )


def _refused(finding: ProbeFinding) -> str:
    if kind := " and ".join(finding.triggers or finding.features):
        return f"requests {kind}, which are refused"
    return f"some requests, since {finding.what}"


def _remarks(own: ProbeSet, findings: Sequence[ProbeFinding]) -> Iterator[str]:
    if own.seed is None:
        return
    if stale := [entry for entry in own.accept if not any(covers(entry, f) for f in findings)]:
        yield f"`accept:` lists {listed(stale)}, which this scan did not find."
    if own.lower_effort:
        yield (
            "The model thinks at length, so most probes that are not about reasoning were sent at "
            f"the effort {own.lower_effort}. Each was also tried at the usual one."
        )
    if own.weak:
        yield (
            "The model makes many mistakes of its own. So the endpoint is blamed only for faults "
            "that no model can cause, or that are far rarer at a reference."
        )
    if own.agent and own.agent.cached_tokens is not None:
        yield (
            f"Of the agent run's {own.agent.prompt_tokens:,} prompt tokens, the server said that "
            f"{own.agent.cached_tokens:,} were cached."
        )
    refused = (_refused(each) for each in findings if each.basis == "unsupported")
    if untested := [*own.untested, *dict.fromkeys(refused)]:
        yield f"Not tested: {'; '.join(untested)}."


def _reach(own: ProbeSet, *, has_reference: bool) -> str:
    """Says what a scan that passes by itself has not ruled out."""
    said = ["The scan does not measure accuracy, so a small loss would go unseen."]
    if not has_reference:
        said.append("So would a changed template or tokenizer, since there is no reference.")
    if every := next((each.replies for each in own.results if each.name == EVERY_REPLY), 0):
        # The share at which fewer than three come up in 5% of scans.
        strays, wrong = 2.1 * STRAYS_TO_FAIL / every, 17 / every if has_reference else 0.25
        said.append(
            f"Its {own.requests:,} requests may miss a rare fault: one that puts stray text into "
            f"under {strays:.0%} of replies, or spoils under {wrong:.0%} of answers."
        )
    return " ".join(said)
