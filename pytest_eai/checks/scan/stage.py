"""Scans the endpoints of one run, and keeps what it finds at each."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_eai.checks.base import LiveEndpoint, LiveRun
from pytest_eai.checks.client import ProbeClient
from pytest_eai.checks.scan import prompts, rates
from pytest_eai.checks.scan.asking import Asker, Outcome
from pytest_eai.checks.scan.probes.context import PROMPT_TOKENS, ROOM_TO_ANSWER
from pytest_eai.checks.scan.pursuit import Found, Pursuit
from pytest_eai.checks.scan.rounds import SHORT_PROBES, FirstRound
from pytest_eai.checks.scan.weakness import MEASURED_BY, is_weak
from pytest_eai.diagnosis.labels import labels
from pytest_eai.records.probes import ProbeFinding, ProbeResult, ProbeSet
from pytest_eai.records.reply import Exchange
from pytest_eai.records.settings import Settings
from pytest_eai.records.words import counted
from pytest_eai.wire.examples import Examples

SETTINGS = "settings"
_PROBES = (
    *SHORT_PROBES,
    *("request parts", "earlier calls", "dictated calls", "copied text", "rare values"),
    *("response format", "tool choice", "reasoning beside other features"),
    *("effort beside other features", "temperature", "stop", "low output limit", "long output"),
    *("long prompts", "prefix cache", "load", rates.REPLICAS, "token counts", rates.EVERY_REPLY),
)
_LONG_PROMPT = 32_000
_AT_REFERENCE = 4  # tries
_EXAMPLES = 3


class Scanner:
    """One serves a whole run, so that all endpoints share the reference's slots."""

    def __init__(self, *, short: bool = False) -> None:
        self._short = short
        self._reference: Pursuit | None = None
        self._is_reference_done = asyncio.Event()

    async def measure(self, own: LiveEndpoint, run: LiveRun) -> None:
        try:
            stored = own.probed.probes
            if not stored or any(each.status == "unmeasured" for each in stored.results):
                probes = await self._scan(own, run)
                own.keep(replace(own.probed, probes=probes))
        finally:
            if own is run.reference:
                self._is_reference_done.set()

    async def _scan(self, own: LiveEndpoint, run: LiveRun) -> ProbeSet:
        settings = await own.negotiated()
        if settings is None:
            return ProbeSet((ProbeResult(SETTINGS, "unmeasured", own.stopped or ""),))
        own.activity = "probing"
        client = ProbeClient(own.endpoint, run.profile, settings, own.concurrency)
        needed = longest = run.longest_prompt_tokens
        if not self._short:
            window = _window_owed(own, run)
            longest = max(needed, min(_LONG_PROMPT, (window or 10**9) - ROOM_TO_ANSWER))
            needed = longest if window else needed
        asker = Asker(client, run.planned.seed, needed)
        first = FirstRound(asker)
        await (first.short if self._short else first.whole)(longest)
        measures, samples = dict(asker.measures), dict(asker.samples)

        own.activity = "asking again"
        pursuit = Pursuit(asker, first.outcomes)
        load = await rates.under_load(pursuit, first.burst) if own.concurrency > 1 else None
        await pursuit.run()
        found = [*pursuit.found, *await rates.intermittent(pursuit), *filter(None, [load])]
        found += [*rates.uneven(pursuit.first), *rates.split_counts(first.same)]

        is_twin = any(
            m.same_as_reference and m.name == own.endpoint.name for m in run.planned.endpoints
        )
        reference = None
        if own is run.reference:
            self._reference = pursuit
        elif run.reference and found and not is_twin:
            await self._is_reference_done.wait()
            reference = self._reference
        examples = Examples(own.endpoint, run.directory / ("preflight" if self._short else "scan"))
        findings = await asyncio.gather(*(_finding(each, examples, reference) for each in found))
        if reference and run.reference and (theirs := run.reference.probed.probes):
            spent = _with_spend(theirs, reference.asker.client)
            run.reference.keep(replace(run.reference.probed, probes=spent))

        by_probe = defaultdict(list)
        for each, finding in zip(found, findings, strict=True):
            for n, probe in enumerate(_probes_of(each, self._short)):
                by_probe[probe].append(
                    replace(finding, examples=()) if n and not self._short else finding
                )
        names = SHORT_PROBES if self._short else _PROBES
        results = [_result(name, first, pursuit, by_probe[name], examples) for name in names]
        probes = ProbeSet(
            (_accepted(settings), *results),
            seed=None if self._short else run.planned.seed,
            weak=any(is_weak(pursuit.first, probe) for probe in MEASURED_BY),
            seen=pursuit.topics_seen(),
            measures=measures,
            samples={name: examples.of(exchange) for name, exchange in samples.items()},
            untested=tuple(
                dict.fromkeys(f"{name}: {why}" for name in names for why in first.untested[name])
            ),
            accept=own.endpoint.accept,
        )
        return _with_spend(probes, client)


def _window_owed(own: LiveEndpoint, run: LiveRun) -> int | None:
    """One that the server itself lists may be the very fault, so any other word comes first."""
    window = own.endpoint.context_window
    if window is None or not own.endpoint.window_is_listed:
        return window or run.profile.context_window
    if run.profile.context_window or run.planned.reference is None:
        return run.profile.context_window or window
    known = run.reference.endpoint if run.reference else run.planned.reference.settings
    return max(window, known.context_window) if known and known.context_window else None


def _with_spend(probes: ProbeSet, client: ProbeClient) -> ProbeSet:
    return replace(
        probes,
        input_tokens=client.input_tokens,
        output_tokens=client.output_tokens,
        requests=client.requests,
        first_token_seconds=tuple(client.first_token_seconds),
        tokens_per_second=tuple(client.tokens_per_second),
    )


def _probes_of(found: Found, short: bool) -> list[str]:
    if not (found.repeatable or found.miss.probe or short):
        return [rates.EVERY_REPLY]
    own = found.miss.probe or found.outcomes[0].case.probe
    return list(dict.fromkeys([own, *(each.probe for each in found.sightings)]))


async def _finding(found: Found, examples: Examples, reference: Pursuit | None) -> ProbeFinding:
    miss, shared, at_reference = found.miss, None, None
    if reference and found.repeatable and found.basis != "unsupported":
        shared, at_reference = await _ask_reference(found, reference)
    outcomes = [*found.outcomes, *(each.outcome for each in found.sightings)]
    exchanges = list({id(each.exchange): each.exchange for each in outcomes}.values())
    shown = [examples.of(exchanges[0], at_reference), *map(examples.of, exchanges[1:_EXAMPLES])]
    return ProbeFinding(
        miss.code, miss.sign, miss.what, found.basis, miss.subject, tuple(found.triggers),
        miss.remedy, miss.rare, miss.tokens, found.misses, found.tries, shared, tuple(shown),
    )  # fmt: skip


async def _ask_reference(found: Found, reference: Pursuit) -> tuple[bool | None, Exchange | None]:
    """Whether it shows the same, if its replies tell, and one of them."""
    miss = found.miss
    # One slip at the reference is enough to make five replies differ.
    count = 8 if miss.code == "identical-repeats" else 1 if miss.certain else _AT_REFERENCE
    tries = await asyncio.gather(*(reference.attempt(found.outcomes[0].case) for _ in range(count)))
    showing = [each for each in tries if each and each.showing(miss)]
    clear = [each for each in tries if each and each.is_clear_of(miss)]
    if len(showing) >= (1 if found.basis == "habit" or miss.certain else 2):
        return True, showing[0].exchange
    return (False, clear[0].exchange) if 2 * len(clear) >= count else (None, None)


def _result(
    name: str, first: FirstRound, pursuit: Pursuit, findings: list[ProbeFinding], examples: Examples
) -> ProbeResult:
    is_all = name == rates.EVERY_REPLY
    outcomes = [each for each in pursuit.first if is_all or each.case.probe == name]
    missed = [
        s for s in pursuit.sightings if rates.counts_against(s.miss) and (is_all or s.probe == name)
    ]
    slips = list({id(each.outcome): each for each in missed if not each.explained}.values())
    if slips:
        signs = [each.miss.sign for each in slips]
        usual = [each for each in slips if each.miss.sign == max(signs, key=signs.count)]
        miss, shown = usual[0].miss, tuple(examples.of(each.outcome.exchange) for each in usual[:2])
        rate = ProbeFinding(
            miss.code, "rate", miss.what, "rate", name, remedy=miss.remedy, examples=shown
        )
        findings = [*findings, replace(rate, misses=len(slips), tries=len(outcomes))]
    result = ProbeResult(
        name, "passed", _detail(name, outcomes, first, len(slips)),
        seconds=max((each.seconds for each in outcomes), default=0.0),
        findings=tuple(findings), replies=len(outcomes),
        missed=len({id(each.outcome) for each in missed}), slips=len(slips),
    )  # fmt: skip
    if name in first.unmeasured:
        why, request = first.unmeasured[name]
        return replace(
            result,
            status="unmeasured",
            detail=why,
            curl=examples.curl(request) if request else None,
        )
    if name == "load" and 4 * sum(map(_quotes_a_code, outcomes)) < len(outcomes):
        why = "the model cannot even copy a sentence, so its replies show little of the server"
        return replace(result, status="unmeasured", detail=why)
    if skipped := next(_reasons_to_skip(name, outcomes, first, pursuit), None):
        return replace(result, status="skipped", detail=skipped)
    return result


def _reasons_to_skip(
    name: str, outcomes: Sequence[Outcome], first: FirstRound, pursuit: Pursuit
) -> Iterator[str]:
    if name == PROMPT_TOKENS:
        if not first.ladder.rate:
            yield "too few replies reported a real count of prompt tokens"
    elif name == "load" and first.asker.client.concurrency < 2:
        yield "only one request may be in flight"
    elif name != rates.REPLICAS and not outcomes:
        yield next(iter(first.untested[name]), "nothing that it needs came through")
    elif not first.burst or name == rates.EVERY_REPLY or not is_weak(pursuit.first, name):
        return
    elif outcomes and 2 * sum(any(map(rates.counts_against, o.misses)) for o in outcomes) > len(
        outcomes
    ):
        yield "the model is too weak for this: only a fault that no model can cause would show"


def _detail(name: str, outcomes: Sequence[Outcome], first: FirstRound, slips: int) -> str:
    if name == PROMPT_TOKENS:
        return f"they grow with the prompt: {', '.join(f'{n:,}' for _, n in first.ladder.rungs)}"
    if name == rates.REPLICAS:
        replies = [each.exchange.reply for each in first.outcomes if each.exchange.reply]
        kinds = {tuple(labels(reply).items()) for reply in replies}
        return (
            f"{len(kinds)} can be told apart"
            if len(kinds) > 1
            else "no reply tells one from another"
        )
    said = next((each.detail for each in outcomes[::-1] if each.detail), "")
    if name == "load":
        size = len(first.burst)
        said = f"a burst of {size}, {min(size, first.asker.client.concurrency)} in flight"
    if name == rates.EVERY_REPLY or not said:
        said = counted(len(outcomes), "case")
    return said + (f" ({slips} missed, as a model may by itself)" if slips else "")


def _quotes_a_code(outcome: Outcome) -> bool:
    reply = outcome.exchange.reply
    written = reply.content + "".join(call.arguments for call in reply.tool_calls) if reply else ""
    return re.search(prompts.CODE, written) is not None


def _accepted(settings: Settings) -> ProbeResult:
    """A fallback is the method's own answer to a refusal. Later probes show if it does harm."""
    changes = [f"{each.setting} {each.used} for {each.wanted}" for each in settings.fallbacks]
    if settings.tools_refused:
        changes.append("no tools, which it refuses")
    detail = f"fell back to {'; '.join(changes)}" if changes else "all accepted"
    return ProbeResult(SETTINGS, "passed", detail)
