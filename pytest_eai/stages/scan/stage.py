"""The scan stage: sends the selected probes to each side, and keeps what they find."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pytest_eai.records.endpoint import Profile
from pytest_eai.records.probes import ProbeResult, ProbeSet
from pytest_eai.records.run import Measurement, Run
from pytest_eai.records.settings import Settings
from pytest_eai.records.summary import Stage as StageResult
from pytest_eai.records.words import sentence
from pytest_eai.stages.base import LiveEndpoint, LiveRun, Stage
from pytest_eai.stages.scan import images, long_reply, prompts
from pytest_eai.stages.scan.agent.findings import NEED_TOKENS, AgentFindings
from pytest_eai.stages.scan.agent.run import MOST_TOKENS, AgentRun, usual_tokens
from pytest_eai.stages.scan.agent.turn import AGENT_RUN
from pytest_eai.stages.scan.asking import Asker
from pytest_eai.stages.scan.client import NoReply, ProbeClient, Question
from pytest_eai.stages.scan.follow_up import FollowUp
from pytest_eai.stages.scan.long_reply import LONG_REPLY
from pytest_eai.stages.scan.probes import counts, framing
from pytest_eai.stages.scan.probes.context import RECALL, ROOM_TO_ANSWER
from pytest_eai.stages.scan.probes.reasoning import THOUGHT
from pytest_eai.stages.scan.rates import EVERY_REPLY, REPLICAS
from pytest_eai.stages.scan.results import compared, follow_up_on, results_of
from pytest_eai.stages.scan.rounds import (
    ALL_PROBES,
    LONG_PROMPT,
    SETTINGS,
    SHORT_PROBES,
    FirstRound,
)
from pytest_eai.stages.scan.verdict import judge_scan
from pytest_eai.wire.examples import Examples

if TYPE_CHECKING:
    from pytest_eai.scoring.comparison import Comparison

_GUESSED_TOKENS = (300_000, 70_000)  # for a model that reasons
_AS_MANY_PROBLEMS = 80  # its many easy requests take about as much reasoning as these would
_AGENT_REQUESTS = 35  # roughly
_LONG_THOUGHT = 600  # tokens, about a line to copy
_USUAL_TOKENS = 500_000  # the most that a scan takes with no longer prompts than its own
_SHARE_FOR_A_PROMPT = 0.25  # of the rest of --eai-tokens
_SENT_APART = (SETTINGS, LONG_REPLY, AGENT_RUN, *images.PROBES)
_OF_ALL_REPLIES = (EVERY_REPLY, REPLICAS, framing.PROBE)
_BY_COMPARISON = (EVERY_REPLY, counts.PROBE, THOUGHT)
_LEAST_FOR_THE_AGENT = 0.1  # of --eai-tokens


@dataclass(frozen=True)
class Scan(Stage):
    probes: tuple[str, ...]

    name = "scan"
    section = "probes"

    def forecast(
        self, profile: Profile, earlier: Measurement | None, *, is_reference: bool
    ) -> tuple[float, float]:
        scan = earlier.probes if earlier else None
        is_uncounted = AGENT_RUN in self.probes and not (scan and scan.agent)
        read, written = usual_tokens(profile.context_window) if is_uncounted else (0, 0)
        if scan:
            return read + scan.input_tokens, written + scan.output_tokens
        read, written = read + _GUESSED_TOKENS[0], written + _GUESSED_TOKENS[1]
        thought = _AS_MANY_PROBLEMS * (profile.usual_reasoning_tokens or 0)
        return read, written + long_reply.LONG_REPLY_TOKENS + thought

    async def run(self, run: LiveRun, endpoints: Sequence[LiveEndpoint]) -> None:
        sides = [own for own in run.with_reference(endpoints) if own.probes]
        for own in sides:
            if LONG_REPLY in own.probes:
                run.beside[own.endpoint.name] = asyncio.create_task(long_reply.ask(run, own))
        await asyncio.gather(*(own.negotiated() for own in sides))
        if endpoints and not any([await own.negotiated() for own in endpoints]):
            sides = [own for own in sides if own is not run.reference]  # it would serve nobody
        due = [own for own in sides if not _is_whole(own.probed.probes)]
        for own in sides:
            if own not in due:
                own.read_back.add(self.name)
        await self._scan_all(run, due)

    async def finish(self, run: LiveRun, own: LiveEndpoint) -> None:
        if own.endpoint.name in run.beside and (probes := own.probed.probes):
            probes = await long_reply.with_result(probes, run, own)
            own.keep(replace(own.probed, probes=probes))

    async def ask_once_more(self, run: LiveRun, own: LiveEndpoint) -> None:
        name = own.endpoint.name
        if name in run.beside and (await run.beside[name]).was_read_back:
            run.beside[name] = asyncio.create_task(long_reply.ask(run, own, once_more=True))
        await self._scan_all(run, [own], once_more=True)
        await self.finish(run, own)

    def judge(self, run: Run, endpoint: Measurement) -> "Comparison":
        """Gives a gate and no verdict, since no score stands behind it."""
        from pytest_eai.scoring.comparison import Comparison

        found, probes = judge_scan(endpoint, run.reference), endpoint.probes
        gate, reason = found.gate, found.reason
        is_missing = probes is None or probes.unanswered > 0
        if gate == "pass" and probes and long_reply.NOT_ENDED in probes.results:
            gate, is_missing = "undecided", True
            reason = sentence(f"Its long reply did not end. {endpoint.stopped or ''}")
        result = StageResult(self.name, found.gate, found.reason or "No fault was found.")
        unfinished = gate == "undecided" and is_missing
        return Comparison((), {}, "none", gate, reason, stages=(result,), unfinished=unfinished)

    def reference_problem(self, run: Run, reference: Measurement) -> str | None:
        """Takes its findings for no obstacle, since they are what it excuses."""
        if run.probes_left_out:
            return "The run is partial, and only the whole scan can be saved."
        results = reference.probes.results if reference.probes else ()
        for result in results:
            if result.status == "unmeasured" or result == long_reply.NOT_ENDED:
                return sentence(f"Its probe {result.name} was not measured: {result.detail}")
        return None if results else "It was not scanned."

    def remarks(self, run: Run) -> Iterator[str]:
        saved = run.reference.probes if run.reference and run.reference.saved_in else None
        if saved and not saved.agent and any(e.probes and e.probes.agent for e in run.endpoints):
            yield (
                "The saved reference holds no agent run, so that probe finds only what no sound "
                "model does. Save the reference again to compare the rest."
            )
        if run.reference and run.reference.saved_in and not run.reference.probes:
            yield "The saved reference holds no scan, so a fault that it shares still counts here."

    async def _scan_all(
        self, run: LiveRun, sides: Sequence[LiveEndpoint], *, once_more: bool = False
    ) -> None:
        """Scans those sides. Their findings are tried on a live reference, which takes a scan of
        that too. What it has answered before comes from the store."""
        reference, others = run.reference, [own for own in sides if own is not run.reference]
        scanning: list[asyncio.Task[FollowUp | None]] = []
        agents: dict[str, AgentRun] = {}  # by endpoint
        if not sides:
            return
        less = len(sides[0].probes) > len(SHORT_PROBES) and await _may_think_less(run)

        async def at_reference(is_needed: bool = True) -> FollowUp | None:
            if reference and is_needed and not scanning:
                scanning.append(asyncio.create_task(self._scan(run, reference, None, agents, less)))
            return await scanning[0] if scanning else None

        scans = [self._scan(run, own, at_reference, agents, less, once_more) for own in others]
        await asyncio.gather(*scans, *([at_reference()] if reference in sides else []))
        if reference and scanning and (theirs := scanning[0].result()):
            assert reference.probed.probes is not None
            # It has also been sent the tries of the others' findings.
            probes = _with_spend(reference.probed.probes, theirs.asker.client)
            reference.keep(replace(reference.probed, probes=probes))
            if once_more:
                await self.finish(run, reference)

    async def _scan(
        self,
        run: LiveRun,
        own: LiveEndpoint,
        at_reference: Callable[[bool], Awaitable[FollowUp | None]] | None,
        agents: dict[str, AgentRun],
        thinks_less: bool,
        once_more: bool = False,
    ) -> FollowUp | None:
        if (settings := await own.negotiated()) is None:
            result = ProbeResult(SETTINGS, "unmeasured", own.stopped or "")
            own.keep(replace(own.probed, probes=ProbeSet((result,), unanswered=1)))
            return None
        own.enter(self.name)
        is_preflight = self.probes == SHORT_PROBES
        needed, longest, too_long = _prompt_lengths(run, own, is_preflight)
        client = ProbeClient(run, own, settings)
        names = [name for name in own.probes if name not in _SENT_APART]
        first = FirstRound(Asker(client, run.planned.seed, needed), names, thinks_less=thinks_less)
        agent = AgentRun(first.asker, _agent_tokens(run), thinks_less=thinks_less)
        agents[own.endpoint.name] = agent
        beside = [agent.run()] if AGENT_RUN in own.probes else []
        client.expect(len(beside) * _AGENT_REQUESTS)
        others = asyncio.gather(*beside)
        await asyncio.gather(first.run(longest, others), others)
        if once_more:
            await agent.once_more()
            await first.once_more()

        own.enter("scan, checking its misses")
        follow_up, found = await follow_up_on(first)
        if at_reference:
            is_twin = own.measured.same_as_reference
            live = await at_reference(bool(found or follow_up.missed or agent.has_missed))
            theirs = run.reference.probed if run.reference else run.planned.reference
            scanned = theirs.probes if theirs and not is_twin else None
            found = await compared(first, follow_up, found, None if is_twin else live, scanned)
        examples = Examples(own.endpoint, run.directory / ("preflight" if is_preflight else "scan"))
        probes = results_of(names, first, follow_up, found, examples)
        if AGENT_RUN in own.probes:
            other = run.planned.reference if at_reference and not is_twin else None
            saved = other.probes.agent if other and other.probes else None
            their_run = agents.get(other.name) if other else None
            probes = await AgentFindings(agent, probes, examples).added(their_run, saved)
        if client.was_stopped:  # a finding that the budget kept from being confirmed is none
            client.unanswered += 1
            why = own.stopped or ""
            results = (_cut_short(each, why, own.is_out_of_budget) for each in probes.results)
            probes = replace(probes, results=tuple(results))
        if at_reference and not is_twin and run.reference and run.reference.stopped:
            client.unanswered += 1
            lost = run.reference.measured
            probes = replace(probes, results=tuple(_alone(each, lost) for each in probes.results))
        client.reads_back &= not once_more  # these are few, so all are asked anew
        probes = await images.added_to(
            probes, run, own, first.asker, examples, at_reference, thinks_less=thinks_less
        )

        before = [_accepted(settings)] if SETTINGS in own.probes else []
        after = [long_reply.NOT_ENDED] if LONG_REPLY in own.probes else []
        probes = replace(
            probes,
            results=(*before, *probes.results, *after),
            seed=None if is_preflight else run.planned.seed,
            untested=(*probes.untested, *(too_long if RECALL in names else ())),
            accept=own.endpoint.accept,
            lower_effort=client.lower_effort if thinks_less else None,
            unanswered=client.unanswered,
        )
        if client.has_read_back:
            own.read_back.add(self.name)
        own.keep(replace(own.probed, probes=_with_spend(probes, client)))
        own.enter("")
        return follow_up


async def _may_think_less(run: LiveRun) -> bool:
    """Tells whether the model thinks at length about an easy request, and every side takes a lower
    effort. All sides get the same answer, so that their replies compare."""

    async def asked(own: LiveEndpoint) -> bool:
        settings = await own.negotiated()
        client = settings and ProbeClient(run, own, settings)
        if not (client and client.thinks and client.lower_effort):
            return False
        task = prompts.said(prompts.copy(f"Job {run.planned.sittings[0]:%j%H%M%S%f}"))
        usual = Question(task, limit=_LONG_THOUGHT)
        try:
            reply = (await client.ask(usual)).reply
            lower = replace(usual, effort=client.lower_effort)
            return bool(saved or (reply and reply.cut)) and not (await client.ask(lower)).failure
        except NoReply:
            return False

    saved = run.planned.reference.probes if run.planned.reference else None
    if saved and not saved.lower_effort:
        return False
    return all(await asyncio.gather(*map(asked, run.with_reference(run.endpoints))))


def has_cache(endpoint: Measurement) -> bool:
    """Tells whether the scan got one reply to an open prompt again and again, excused or not."""
    results = endpoint.probes.results if endpoint.probes else ()
    findings = (each for result in results for each in result.findings if each.basis != "habit")
    return any(each.code == "identical-repeats" for each in findings)


def takes_tools(endpoint: Measurement) -> bool:
    """Tells whether it accepts tools, and made any of the scan's plainest calls."""
    results = endpoint.probes.results if endpoint.probes else ()
    plain = [each for each in results if each.name.startswith("single call") and each.replies]
    is_refused = endpoint.settings is not None and endpoint.settings.tools_refused
    return not is_refused and not (plain and all(each.missed >= each.replies for each in plain))


def _is_whole(probes: ProbeSet | None) -> bool:
    """Counts a scan that --eai-tokens kept short as not whole, since the cap may now be higher."""
    if probes is None or any(each.endswith(NEED_TOKENS) for each in probes.untested):
        return False
    return all(each.status != "unmeasured" for each in probes.results)


def _cut_short(result: ProbeResult, why: str, drop_findings: bool) -> ProbeResult:
    """Marks a probe as unmeasured if the scan stopped before it had followed up its misses."""
    if not (result.missed or result.findings or result.name in _OF_ALL_REPLIES):
        return result
    findings = () if drop_findings else result.findings
    return replace(result, status="unmeasured", detail=why.rstrip("."), findings=findings)


def _alone(result: ProbeResult, lost: Measurement) -> ProbeResult:
    """Leaves a probe unmeasured where the reference, had it not been lost, might have told more."""
    if not (result.missed or result.findings or result.name in _BY_COMPARISON):
        return result
    # One that never answered counts as none, so what fails with no reference still does.
    told = tuple(each for each in result.findings if each.shared is not None or not lost.settings)
    seen = next((f"{each.what}, but " for each in result.findings if each not in told), "")
    why = f"{seen}the reference was lost before it could be compared: {lost.stopped}".rstrip(".")
    return replace(result, status="unmeasured", detail=why, findings=told)


def _prompt_lengths(
    run: LiveRun, own: LiveEndpoint, is_preflight: bool
) -> tuple[int, int, list[str]]:
    """Gives the longest prompt that the endpoint must take, the longest to send, and words for
    any that --eai-tokens cannot pay for."""
    needed = longest = run.longest_prompt_tokens
    if not is_preflight:
        window, reference = _window_owed(own, run), run.planned.reference
        # No endpoint owes more than the model has, or than a saved reference had.
        saved = reference.settings.context_window if reference and reference.settings else None
        for most in filter(None, (run.profile.context_window, saved)):
            needed = min(needed, most - ROOM_TO_ANSWER)
        longest = max(needed, min(LONG_PROMPT, (window or 10**9) - ROOM_TO_ANSWER))
        needed = longest if window else needed
    affordable = max(LONG_PROMPT, (run.token_budget - _USUAL_TOKENS) * _SHARE_FOR_A_PROMPT)
    if longest <= affordable:
        return needed, longest, []
    most = int(affordable)
    words = f"prompts of {most:,} to {longest:,} tokens, {NEED_TOKENS}"
    return min(needed, most), most, [words]


def _agent_tokens(run: LiveRun) -> int:
    share = (run.token_budget - _USUAL_TOKENS) * _SHARE_FOR_A_PROMPT
    return int(min(MOST_TOKENS, max(share, run.token_budget * _LEAST_FOR_THE_AGENT)))


def _window_owed(own: LiveEndpoint, run: LiveRun) -> int | None:
    """Gives the window that the endpoint should have. One that the server itself lists may be the
    very fault, so any other word comes first."""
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


def _accepted(settings: Settings) -> ProbeResult:
    """Reports the negotiation. A fallback passes, and later probes show if it does harm."""
    changes = [
        f"{each.setting} {each.used} instead of {each.wanted}" for each in settings.fallbacks
    ]
    if settings.tools_refused:
        changes.append("no tools, which it refuses")
    detail = f"fell back to {'; '.join(changes)}" if changes else "all accepted"
    return ProbeResult(SETTINGS, "passed", detail)


PREFLIGHT = Scan(SHORT_PROBES)
WHOLE = Scan(ALL_PROBES)
WITH_A_LONG_REPLY = Scan((*ALL_PROBES, LONG_REPLY))
