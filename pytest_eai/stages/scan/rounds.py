"""The first try of every case, in an order that lets each build on what came before."""

import asyncio
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from pytest_eai.diagnosis.evidence import labels
from pytest_eai.records.probes import Status
from pytest_eai.records.reply import Exchange, Reply
from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan import images, prompts
from pytest_eai.stages.scan.agent.turn import AGENT_RUN
from pytest_eai.stages.scan.asking import Asker, Case, Outcome, Refused, Unmeasured, Untested
from pytest_eai.stages.scan.client import NoReply, Question
from pytest_eai.stages.scan.follow_up import EASY_PROBES
from pytest_eai.stages.scan.misses import BREAKS, Strength
from pytest_eai.stages.scan.mixes import measures_of
from pytest_eai.stages.scan.probes import context, counts, framing
from pytest_eai.stages.scan.probes.output import OutputLimit
from pytest_eai.stages.scan.probes.parts import COUNT_ONLY, taken_together
from pytest_eai.stages.scan.probes.reasoning import BESIDE, GROWTH, THOUGHT, Effort, Reasons
from pytest_eai.stages.scan.probes.tools import PlainCall, ResultTurn
from pytest_eai.stages.scan.rates import EVERY_REPLY, REPLICAS
from pytest_eai.stages.scan.shapes import DRAWN, EFFORTS, EQUIVALENT, RARE_VALUES

_STREAMED = {"stream": "on"}
_CALLS = [
    PlainCall(f"{name}, {mode}", shape, prompt)
    for name, prompt in (
        ("single call", prompts.SINGLE),
        ("parallel calls", prompts.PARALLEL),
        ("typed call", prompts.TYPED),
    )
    for mode, shape in (("streamed", _STREAMED), ("unstreamed", {}))
]
_RESULT = ResultTurn("tool result", {})
_OUTPUT = "output limit"
SETTINGS = "settings"  # its result is that of the negotiation
SHORT_PROBES = (
    SETTINGS,
    *(THOUGHT, GROWTH, *(case.probe for case in _CALLS), _RESULT.probe, _OUTPUT),
    *(context.RECALL, context.PROMPT_TOKENS),
)
LOAD, PREFIX_CACHE, _LONG_PROMPTS, _LONG_OUTPUT = (
    "load",
    "prefix cache",
    "long prompts",
    "long output",
)
ALL_PROBES = (
    *SHORT_PROBES,
    *("request parts", "earlier calls", "dictated calls", "copied text", "rare values"),
    *(DRAWN, EQUIVALENT),
    *("response format", "tool choice", BESIDE),
    *("effort beside other features", "temperature", "stop", "low output limit", _LONG_OUTPUT),
    *(_LONG_PROMPTS, PREFIX_CACHE, LOAD, REPLICAS, counts.PROBE, framing.PROBE, EVERY_REPLY),
    AGENT_RUN,
    *images.PROBES,
)
# Whose requests each probe needs too.
_BUILDS_ON = {
    **dict.fromkeys((context.PROMPT_TOKENS, PREFIX_CACHE), (context.RECALL,)),
    _LONG_PROMPTS: (context.RECALL, _OUTPUT),
    **dict.fromkeys((GROWTH, BESIDE, "stop"), (THOUGHT,)),
    **dict.fromkeys((REPLICAS, EVERY_REPLY), (LOAD,)),
    "effort beside other features": (THOUGHT, GROWTH),
    _LONG_OUTPUT: (_OUTPUT,),
    framing.PROBE: ("dictated calls",),
}
# These ask nothing about reasoning, so a model that thinks at length is mostly asked to think less.
_AT_ANY_EFFORT = (
    *("request parts", "dictated calls", "copied text", "rare values", "response format"),
    *("tool choice", _LONG_PROMPTS, LOAD, DRAWN, EQUIVALENT),
)
_ONE_IN = 8  # of a probe's cases keeps the profile's effort, the first among them
LONG_PROMPT = 32_000
_ALONE = 2
_BURST, _OF_ONE_PREFIX = 40, 10
_SAME = 12
_A_PHRASE = 4  # words
_OF_EACH_EASY_PROBE = 8
_REQUESTS_A_CASE = 1.25  # roughly, with those of the cases that are planned on the way


class FirstRound:
    def __init__(self, asker: Asker, probes: Sequence[str], *, thinks_less: bool) -> None:
        self._probes = {*probes, *(each for name in probes for each in _BUILDS_ON.get(name, ()))}
        self.asker = asker
        self._thinks_less = thinks_less
        self._asked: Counter[str] = Counter()
        self.outcomes: list[Outcome] = []
        self.burst: list[Outcome] = []
        self.same: list[Outcome] = []  # of one request, sent many times
        self.easy: list[Outcome] = []  # of probes that a narrowed scan does not report
        self.untested: dict[str, list[str]] = defaultdict(list)  # by probe
        self.unmeasured: dict[str, tuple[str, JsonObject | None]] = {}
        self.ladder = context.Ladder()
        # As they stood at the end of the round, before any case was asked again.
        self.measures: dict[str, float] = {}
        self.samples: dict[str, Exchange] = {}
        self.reports: dict[str, tuple[Status, str]] = {}  # of probes that read many replies at once

    def runs(self, probe: str) -> bool:
        return probe in self._probes

    @property
    def shows_no_model(self) -> bool:
        """Says whether hardly a reply to the easiest requests has anything to do with them. Even
        the weakest of the models that reason quotes its task."""
        easy = [each for each in self.outcomes if each.case.probe == LOAD]
        is_unrelated = 10 * sum(map(_quotes_its_prompt, easy)) < len(easy)
        return is_unrelated and self.asker.client.profile.expects_reasoning

    async def run(self, longest: int, beside: Awaitable[object]) -> None:
        """Sends the cases of its probes, with prompts of up to `longest` tokens. The last few wait
        for the other requests `beside` them to end."""
        if self._probes <= set(SHORT_PROBES):  # these need no generated requests
            await self._ping()
            plain = self._all([*_CALLS, _RESULT])
            await asyncio.gather(self._output(30), self._climb(longest), self._reasoning(), plain)
            await beside
        else:
            await self._with_generated_requests(longest, beside)
        self._note_measures()

    async def once_more(self) -> None:
        """Sends one case of each probe anew: the one with the most features, of those that passed.
        If any now misses, no stored reply may be used to follow that up."""
        by_probe = defaultdict(list)
        for outcome in reversed(self.outcomes):
            if not (outcome.misses or outcome.case.shows_once):
                by_probe[outcome.case.probe].append(outcome.case)
        client = self.asker.client
        client.reads_back = self._thinks_less = False
        again = await self._all(
            max(of, key=lambda case: len(case.shape)) for of in by_probe.values()
        )
        client.reads_back = not any(outcome.misses for outcome in again)
        self._note_measures()

    def note_gaps(self, explained: Iterable[Outcome]) -> None:
        """Leaves a probe unmeasured, with those that build on it, if the server failed on a request
        that they needed and no finding says why."""
        told = {id(each.exchange) for each in explained}
        for each in self.outcomes:
            failure, probe = each.exchange.failure, each.case.probe
            is_needed = probe in (context.RECALL, _OUTPUT, THOUGHT, GROWTH)
            if is_needed and failure and failure.cause in BREAKS and id(each.exchange) not in told:
                for name in (probe, *(name for name, on in _BUILDS_ON.items() if probe in on)):
                    self.unmeasured.setdefault(name, (str(failure), each.exchange.request))

    def _note_measures(self) -> None:
        self.measures, self.samples = dict(self.asker.measures), dict(self.asker.samples)
        self.measures |= measures_of(self.outcomes, self.asker)
        self._report()

    def _report(self) -> None:
        client, reports = self.asker.client, self.reports
        sizes = ", ".join(f"{tokens:,}" for _, tokens in self.ladder.rungs)
        reports[context.PROMPT_TOKENS] = (
            ("passed", f"the counts grow with the prompt: {sizes}")
            if self.ladder.rate
            else ("skipped", "too few replies reported a real count of prompt tokens")
        )
        reports[framing.PROBE] = (
            ("passed", "a standard client can read the replies")
            if client.endpoint.api == "chat"
            else ("skipped", "it reads only the chat API")
        )
        replies = (each.exchange.reply for each in self.outcomes)
        kinds = len({tuple(labels(reply).items()) for reply in replies if reply})
        apart = f"{kinds} replicas can be told apart" if kinds > 1 else ""
        reports[REPLICAS] = "passed", apart or "the replies show no sign of several replicas"
        easy, size = [each for each in self.outcomes if each.case.probe == LOAD], len(self.burst)
        if 4 * sum(map(_quotes_a_code, easy)) < len(easy):
            why = "the model cannot even copy a sentence, so its replies show little of the server"
            reports[LOAD] = "unmeasured", why
        elif client.concurrency < 2:
            reports[LOAD] = "skipped", "only one request may be in flight"
        elif easy:
            reports[LOAD] = "passed", f"{size} requests, {min(size, client.concurrency)} at a time"

    async def _with_generated_requests(self, longest: int, beside: Awaitable[object]) -> None:
        from pytest_eai.stages.scan import plan  # it loads hypothesis

        planning = asyncio.create_task(asyncio.to_thread(plan.shared_plan, self.asker.seed))
        await self._ping()
        cases = await planning
        sizes = Counter(case.probe for case in (*_CALLS, *cases.first, *cases.after_reasoning))
        sizes.update({LOAD: _BURST, REPLICAS: _SAME, counts.PROBE: len(counts.PROMPTS)})
        self.asker.client.expect(round(_REQUESTS_A_CASE * sum(sizes[p] for p in self._probes)))
        for case in cases.easy[:_ALONE]:
            await self._one(case)

        async def long_outputs() -> None:
            await self._all(plan.long_outputs(await self.asker.affordable_tokens))

        async def long_prompts() -> None:
            if held := min(await self._climb(longest), LONG_PROMPT):
                await self._together(PREFIX_CACHE, plan.prefixes(held))  # the rest push these out
                large = plan.large_calls(held, await self.asker.affordable_tokens)
                await self._all([*plan.long_prompts(held), *large])
            elif context.RECALL in self.unmeasured:
                for name in (_LONG_PROMPTS, PREFIX_CACHE):
                    self.unmeasured[name] = self.unmeasured[context.RECALL]
            else:
                self.untested[_LONG_PROMPTS].append("even short prompts do not come through")

        async def reasoning() -> None:
            await self._reasoning()
            await self._all(cases.after_reasoning)

        async def the_rest() -> None:
            # Queued all at once, these would hold up each step of the longer chains.
            waiting = iter([*_CALLS, _RESULT, *cases.first])

            async def in_turn() -> None:
                for case in waiting:
                    await self._one(case)

            concurrency = self.asker.client.concurrency
            await asyncio.gather(
                long_prompts(), reasoning(), *(in_turn() for _ in range(concurrency))
            )
            size = max(_BURST, min(concurrency, 4 * _BURST))
            self.burst = await self._together(
                LOAD, itertools.islice(itertools.cycle(cases.easy), size)
            )
            fixed = plan.token_counts()
            returning = self._all(self.asker.cached, keep=False)
            returned, _ = await asyncio.gather(returning, self._all(fixed))
            self.outcomes += taken_together(returned)
            if REPLICAS in self._probes:
                self.same = await self._all(
                    [replace(fixed[-2], probe=REPLICAS)] * _SAME, keep=False
                )

        await asyncio.gather(self._output(60), long_outputs(), the_rest(), beside)
        # Kernels take other paths for a batch with one prefix, and for a request by itself.
        alike = [case for case in cases.easy if "prefix" in case.shape] * 2
        self.burst += await self._all(alike[:_OF_ONE_PREFIX])
        for case in cases.alone:
            await self._one(case)
        await self._learn_how_able(cases.first)

    async def _learn_how_able(self, cases: Sequence[Case]) -> None:
        """Sends some easy cases, if a narrowed scan has none, and has a miss that a weak model
        could make. Without them, such a model's mistakes would be held against the server."""

        async def ask(case: Case) -> None:
            with suppress(NoReply, Untested, Unmeasured):
                self.easy.append(await self.asker.attempt(case))

        misses = (miss for each in self.outcomes for miss in each.counted)
        if self._probes.isdisjoint(EASY_PROBES) and any(
            m.strength < Strength.PROOF for m in misses
        ):
            of_each = ([case for case in cases if case.probe == name] for name in EASY_PROBES)
            await asyncio.gather(*(ask(c) for own in of_each for c in own[:_OF_EACH_EASY_PROBE]))

    async def _together(self, probe: str, cases: Iterable[Case]) -> list[Outcome]:
        self.asker.client.begin_together(probe)
        outcomes = await self._all(cases)
        if outcomes and probe not in self.unmeasured:
            self.asker.client.end_together(probe)
        return outcomes

    async def _ping(self) -> None:
        try:
            await self.asker.ask(
                Question(prompts.said("Hello."), (), False, COUNT_ONLY, exact=True)
            )
        except Refused as refused:
            is_refused = refused.failure.cause == "refused"
            self.asker.streams_only = is_refused and self.asker.client.settings.stream
        except (NoReply, Untested):
            pass  # the probes will say so

    async def _one(self, case: Case, keep: bool = True, tries: int = 2) -> Outcome | None:
        if case.probe not in self._probes:
            return None
        is_long = case.shape.get("thinking", EFFORTS[0]) in EFFORTS
        if self._thinks_less and case.probe in _AT_ANY_EFFORT and is_long:
            self._asked[case.probe] += 1
            case = case if self._asked[case.probe] % _ONE_IN == 1 else case.shaped(thinking="lower")
        try:
            outcome = await self.asker.attempt(case)
        except Untested as why:
            self.untested[case.probe].append(str(why))
        except (NoReply, Unmeasured) as why:
            request = why.request if isinstance(why, NoReply) else None
            self.unmeasured.setdefault(case.probe, (str(why), request))
        else:
            if case.probe == RARE_VALUES and len(case.given) > 1 and outcome.misses:
                if tries > 1:  # a slip is no reason to send each value apart
                    return await self._one(case, keep, tries - 1)
                await self._all(replace(case, given=(each,)) for each in case.given)
                return None
            self.outcomes += [outcome] if keep else []
            return outcome
        return None

    async def _all(self, cases: Iterable[Case], keep: bool = True) -> list[Outcome]:
        return list(filter(None, await asyncio.gather(*(self._one(case, keep) for case in cases))))

    async def _reasoning(self) -> None:
        await self._one(Reasons(THOUGHT, _STREAMED))
        await self._one(Effort(GROWTH, _STREAMED))

    async def _output(self, seconds: int) -> None:
        await self._one(OutputLimit(_OUTPUT, _STREAMED, seconds))
        if not self.asker.affordable_tokens.done():
            self.asker.affordable_tokens.set_result(0)
            if _OUTPUT in self.unmeasured:
                self.unmeasured[_LONG_OUTPUT] = self.unmeasured[_OUTPUT]

    async def _climb(self, longest: int) -> int:
        """Sends ever longer prompts until one fails, and gives the longest that came through."""
        held = 0
        for length in context.lengths(longest):
            outcome = await self._one(
                context.Recall(context.RECALL, {"length": str(length)}, self.ladder)
            )
            if context.RECALL in self.unmeasured:
                self.unmeasured[context.PROMPT_TOKENS] = self.unmeasured[context.RECALL]
            if not (outcome and outcome.exchange.reply) or any(m.certain for m in outcome.misses):
                break
            held, counted = length, outcome.exchange.reply.usage.prompt_tokens
            if counted and not self.ladder.is_placeholder(counted):
                chars = len(outcome.exchange.request["messages"][0]["content"])
                self.ladder = context.Ladder((*self.ladder.rungs, (chars, counted)))
        if self.ladder.rate:
            self.asker.chars_per_token = 1 / self.ladder.rate
        return held if held >= 1000 else 0


def _quotes_its_prompt(outcome: Outcome) -> bool:
    reply, asked = outcome.exchange.reply or Reply(), str(outcome.exchange.request)
    words = f"{reply.reasoning} {reply.content}".split()
    phrases = (" ".join(words[n : n + _A_PHRASE]) for n in range(len(words) - _A_PHRASE + 1))
    return bool(reply.tool_calls) or _quotes_a_code(outcome) or any(e in asked for e in phrases)


def _quotes_a_code(outcome: Outcome) -> bool:
    reply = outcome.exchange.reply
    written = reply.content + "".join(call.arguments for call in reply.tool_calls) if reply else ""
    return re.search(prompts.CODE, written) is not None
