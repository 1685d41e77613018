"""Accuracy by a paired sample that ends as soon as it can decide: the gate's, and --eai-quick's."""

import asyncio
import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from pytest_eai.kinds.generated.tasks import (
    LONGEST_PROMPT,
    family_of,
    is_trial,
    make_task,
    suite_for,
    suite_of,
)
from pytest_eai.records.errors import UsageError
from pytest_eai.records.probes import Difficulty
from pytest_eai.records.run import EvalInfo, GateRules, Measurement, Run, SuiteInfo
from pytest_eai.records.suite import SuiteSpec
from pytest_eai.records.summary import Outline, Stage
from pytest_eai.records.task import Task
from pytest_eai.records.words import counted, in_points, of_the_reference, sentence, token_count
from pytest_eai.scoring.comparison import PARTIAL, Comparison
from pytest_eai.scoring.eval_results import KINDS_WITH_TOOLS
from pytest_eai.scoring.obstacles import reference_problem
from pytest_eai.scoring.spend import spend_of
from pytest_eai.stages.accuracy import floors
from pytest_eai.stages.accuracy.difficulty import set_difficulty
from pytest_eai.stages.accuracy.power import Amount, Power, assumed_score
from pytest_eai.stages.accuracy.sender import SampleSender
from pytest_eai.stages.accuracy.sequential import (
    Design,
    SampleTest,
    replayed,
    sample_order,
    scores_alone,
)
from pytest_eai.stages.accuracy.verdict import standard_of
from pytest_eai.stages.base import Accuracy, LiveEndpoint, LiveRun, PlannedAttempt
from pytest_eai.stages.scan.long_reply import LONG_REPLY_TOKENS
from pytest_eai.stages.scan.stage import has_cache, takes_tools
from pytest_eai.stats.checkpoints import smallest_caught

DEFAULT_TOKENS = 20_000_000
MIX = {"tools": 6, "reasoning": 4, "recall": 2}  # more of those that take fewer tokens

_FORMER_TOKENS = 2_000_000  # the default of a stored run of the first edition
_MOST_ATTEMPTS, _MOST_OF_ALL = 2_500, 24_000  # the first is enough down to the margin below
_USUAL_MARGIN = 0.055
_MOST_REPEATS = 30
_FOR_THOSE_IN_FLIGHT = 0.03  # of the tokens
_TO_SPARE = 1.5  # times the tokens that a paused run is expected to need
_HOW_IT_SAMPLES = "It gives both sides the same tasks, and stops once it can decide."
_SET_A_MARGIN = "Say with --eai-margin how large a loss you accept."
_NO_REFERENCE = (
    "There is no reference, so only the scan ran, and accuracy was not measured. Name the "
    "deployment in production with --eai-reference=URL."
)
_DECIDED = "The floors have decided, so no more attempts are needed."
_CACHED_REPEATS = (
    "The endpoint has a response cache, so its repeated replies are copies, and may be those of an "
    "earlier deploy. Turn the cache off for these requests."
)
_ONLY_IT_TAKES_TOOLS = (
    "The endpoint takes tools and the reference does not, so its tool use was not measured. Turn "
    "on tool calls at the reference."
)
_OLD_QUICK_RUN = (
    "This run asked only the tasks that its reference had solved, for a test that pytest-eai no "
    "longer has. Its attempts are kept, and its verdict is in the reports that it wrote."
)
_QUICK_SHARE = 0.25  # of the full method's repeats
_FEWEST_IF_QUICK = 1000  # attempts, so a small suite keeps more of its repeats


class _Sampled(Accuracy):
    is_sampled = True

    @abstractmethod
    def design(self, run: Run, endpoint: Measurement) -> Design: ...

    def detectable_loss(self, run: Run, attempts: int) -> float | None:
        _, hits, variance = Amount.assumed(attempts, assumed_score(run))
        alpha = standard_of(run).alpha
        return smallest_caught(hits, variance, alpha, len(run.suite.evals)) if hits else None

    async def run(self, run: LiveRun, endpoints: Sequence[LiveEndpoint]) -> None:
        sides = run.with_reference(endpoints)
        if run.planned.narrowed:
            await asyncio.gather(*(own.send_attempts() for own in sides))
        elif run.planned.reference:
            sender = SampleSender(run)
            task = await self._prepare(run, endpoints, sender)
            tested = endpoints if run.endpoints else sides
            await sender.send([(own, self.design(*run.so_far(own))) for own in tested], task)
        elif run.planned.rules.floors:
            sender = SampleSender(run)
            await asyncio.gather(*(_send_for_floors(run, own, sender) for own in endpoints))

    async def _prepare(
        self, run: LiveRun, endpoints: Sequence[LiveEndpoint], sender: SampleSender
    ) -> Callable[[PlannedAttempt], Task | None]:
        """Does what comes before the sample, and gives the maker of its tasks."""
        return lambda attempt: None

    def reference_scores(self, run: Run, reference: Measurement) -> Comparison:
        found = scores_alone(run, reference)
        if run.endpoints:
            return found
        test = replayed(run, self.design(run, reference), reference)
        return replace(found, unfinished=test.comparison().unfinished)

    def reference_problem(self, run: Run, reference: Measurement) -> str | None:
        if run.narrowed:
            return reference_problem(run)
        test = replayed(run, self.design(run, reference), reference)
        if test.comparison().unfinished:
            return sentence(reference.stopped or "Not all of its attempts were sent")
        return reference_problem(run, [p.reference for p in test.pairings() if p.reference])


class Quick(_Sampled):
    """Samples a part of the suite's repeats."""

    def plan(
        self, run: Run, seconds: Mapping[tuple[str, str], float], repeats: Mapping[str, int]
    ) -> list[PlannedAttempt]:
        if run.reference is None:
            raise UsageError(
                "--eai-quick needs a reference, live or saved. Name its URL or its file with "
                "--eai-reference."
            )
        return sample_order(run, quick_repeats(run.suite))

    def design(self, run: Run, endpoint: Measurement) -> Design:
        return Design(sample_order(run, endpoint.repeats), "Run without --eai-quick, or add tasks.")

    def judge(self, run: Run, endpoint: Measurement) -> Comparison:
        if run.rules.edition == 1 and run.reference and run.reference.saved_in:
            return Comparison((), {}, "none", "undecided", _OLD_QUICK_RUN)
        found = replayed(run, self.design(run, endpoint), endpoint).comparison()
        return floors.held_to_floors(found, run, endpoint)

    def outline(self, suite: SuiteInfo) -> Outline:
        return Outline(f"Quick gate on {suite.versioned_name}")

    def remarks(self, run: Run) -> Iterator[str]:
        yield f"This is a quick gate, not the Index. {_HOW_IT_SAMPLES}"


class Gate(_Sampled):
    """Samples as much as its power needs, of generated tasks unless the model has a suite."""

    def token_budget(self, rules: GateRules) -> int:
        return rules.tokens or (DEFAULT_TOKENS if rules.edition > 1 else _FORMER_TOKENS)

    def suite(
        self,
        named: SuiteSpec | None,
        rules: GateRules,
        saved: Callable[[], Measurement | None] | None,
    ) -> SuiteSpec | None:
        if saved is None:
            floored = tuple(each for each in (named.evals if named else ()) if each.floor)
            return (
                replace(named, evals=floored) if named and floored else SuiteSpec("scan", "1", ())
            )
        if named and named.role != "smoke":
            return named
        if reference := saved():
            if reference.difficulty is None:
                raise UsageError(
                    f"{reference.saved_in} holds none of the gate's generated tasks. Save it with "
                    "--eai-gate --eai-save-reference=FILE, or name its own suite with --eai-suite."
                )
            return suite_of({result.key[1:3] for result in reference.results})
        rounds = math.ceil(most_attempts(rules) / sum(MIX.values()))
        return suite_for({name: rounds * share for name, share in MIX.items()})

    def sample_size(self, run: Run, tokens: float, spent_before: float) -> float:
        if run.reference is None:
            return math.inf
        evals, score = run.suite.evals, assumed_score(run)
        sizes = [len(info.tasks) * info.repeats for info in evals]
        one = [Amount.assumed(size / sum(sizes), score) for size in sizes]
        spent = tokens / _tokens_for_the_sample(run, spent_before)
        return _power(run, ()).growth(one, spent, 1, _MOST_OF_ALL)

    def plan(
        self, run: Run, seconds: Mapping[tuple[str, str], float], repeats: Mapping[str, int]
    ) -> list[PlannedAttempt]:
        """Repeats a small suite more often than it says, in the same proportions."""
        evals = run.suite.evals
        times = most_attempts(run.rules) / max(1, sum(len(e.tasks) * e.repeats for e in evals))
        most = {
            e.name: min(math.ceil(times * e.repeats), max(e.repeats, _MOST_REPEATS)) for e in evals
        }
        return sample_order(run, dict.fromkeys(most, 1) if run.suite.role == "generated" else most)

    def design(self, run: Run, endpoint: Measurement) -> Design:
        order = sample_order(run, endpoint.repeats)
        if run.rules.edition == 1:
            left = self.token_budget(run.rules) - _spent_before(replace(endpoint, results=()))
            tokens = max(1, left * (1 - _FOR_THOSE_IN_FLIGHT))
            return Design(order, "Raise --eai-tokens.", tokens)
        left_out = _evals_with_no_tools(run)
        spent = _spent_at_most(run, endpoint)
        return Design(
            [attempt for attempt in order if attempt[0] not in left_out],
            _SET_A_MARGIN,
            endpoint.sample_tokens or _tokens_for_the_sample(run, spent),
            _power(run, left_out),
            left_out,
            spent,
        )

    async def _prepare(
        self, run: LiveRun, endpoints: Sequence[LiveEndpoint], sender: SampleSender
    ) -> Callable[[PlannedAttempt], Task | None]:
        planned = run.planned
        seed = planned.seed if run.reference and run.endpoints else 0  # saved tasks are fixed
        if run.reference and planned.suite.role == "generated":
            await set_difficulty(run.reference, run.endpoints, sender, seed)
        difficulty = None
        for own in endpoints if run.endpoints else run.with_reference(()):
            so_far, measured = run.so_far(own)
            assert so_far.reference is not None
            difficulty = so_far.reference.difficulty
            tokens = own.probed.sample_tokens
            if tokens is None and not any(side.stopped for side in run.with_reference([own])):
                # It is fixed once, so that a resumed run looks at the test at the same places.
                tokens = _tokens_for_the_sample(so_far, _spent_at_most(so_far, measured))
            own.keep(replace(own.probed, difficulty=difficulty, sample_tokens=tokens))
        return partial(_task_at, difficulty, seed)

    def judge(self, run: Run, endpoint: Measurement) -> Comparison:
        if run.reference is None and run.rules.floors:
            found = _by_floors(run, endpoint)
            return replace(found, stages=(Stage(self.name, found.gate),))
        if run.reference is None:
            stage = Stage(self.name, "not run")
            return Comparison((), {}, "none", "undecided", _NO_REFERENCE, stages=(stage,))
        test = replayed(run, self.design(run, endpoint), endpoint)
        found = floors.held_to_floors(test.comparison(), run, endpoint)
        text = f"{counted(test.length, 'attempt')}."
        if found.ratio and found.difference is not None:
            text = f"{of_the_reference(found.ratio)}, or {in_points(found.difference)}, on {text}"
        why = _may_be_replayed(run, endpoint)
        if test.design.left_out and takes_tools(endpoint):
            why = _ONLY_IT_TAKES_TOOLS
        if found.gate == "pass" and why:
            found = replace(found, verdict="none", gate="undecided", reason=why, unfinished=False)
        if found.gate != "fail" and (endpoint.out_of_tokens or run.reference.out_of_tokens):
            found = replace(found, tokens_needed=self._tokens_needed(run, test))
        return replace(found, stages=(Stage(self.name, found.gate, text),))

    def reference_problem(self, run: Run, reference: Measurement) -> str | None:
        problem = super().reference_problem(run, reference)
        if problem and reference.out_of_tokens:
            tokens = self._tokens_needed(run, replayed(run, self.design(run, reference), reference))
            return f"{problem} Go on with --eai-resume --eai-tokens={token_count(tokens)}."
        return problem

    def outline(self, suite: SuiteInfo) -> Outline:
        tasks = "generated tasks" if suite.role == "generated" else suite.versioned_name
        return Outline(f"Gate on {tasks}", ("scores", "probes"))

    def remarks(self, run: Run) -> Iterator[str]:
        if run.reference and any(r.outcome != "skipped" for e in run.live for r in e.results):
            yield f"This is a gate, not the Index. {_HOW_IT_SAMPLES}"
        if run.rules.edition > 1 and _evals_with_no_tools(run):
            yield "The reference takes no tools, so accuracy was measured on the other skills."
        difficulty = run.reference.difficulty if run.reference else None
        if difficulty and difficulty.longest_prompt < LONGEST_PROMPT:
            yield f"To fit the window, no prompt had over {difficulty.longest_prompt:,} tokens."

    def _tokens_needed(self, run: Run, test: SampleTest) -> int:
        """Gives a cap that would see a paused run through. Too high a cap costs nothing."""
        cap, whole = self.token_budget(run.rules), test.outlook(1)
        tokens = _TO_SPARE * max(cap, whole.tokens if whole else DEFAULT_TOKENS)
        if cap < DEFAULT_TOKENS and not (whole and whole.tokens > DEFAULT_TOKENS):
            tokens = min(tokens, DEFAULT_TOKENS)
        return math.ceil(tokens / 1e6) * 10**6


async def _send_for_floors(run: LiveRun, own: LiveEndpoint, sender: SampleSender) -> None:
    """Sends each eval's repeats up to one look after another, until its score is clear."""
    answers = sender.answers[own.endpoint.name]

    async def send(info: EvalInfo) -> None:
        looks = floors.looks_at(own.measured.repeats[info.name])
        for repeats in looks:
            due = [(info.name, task.id, n + 1) for n in range(repeats) for task in info.tasks]
            for attempt in due:
                if not await own.send(attempt):
                    return
            await sender.until(partial(has_ended, due))
            side = floors.standing(run.planned, info, answers.values(), looks).side
            if side == "under":
                own.spare_attempts(_DECIDED)
            if side != "unclear":
                return

    def has_ended(due: Sequence[PlannedAttempt]) -> bool:
        return not own.is_busy or all(attempt in answers for attempt in reversed(due))

    await asyncio.gather(*map(send, run.planned.suite.evals))
    if not own.stopped:
        own.spare_attempts(_DECIDED)


def _by_floors(run: Run, endpoint: Measurement) -> Comparison:
    found = scores_alone(run, endpoint, is_reference=False)
    found = replace(found, reason=PARTIAL if run.narrowed else None)
    found = floors.held_to_floors(found, run, endpoint, is_sampled=True)
    if found.gate == "pass" and has_cache(endpoint):
        return replace(found, gate="undecided", reason=_CACHED_REPEATS)
    return found


def quick_repeats(suite: SuiteInfo) -> Mapping[str, int]:
    """Gives each eval's repeats in a whole quick sample. The test usually needs half of it."""
    whole = sum(len(info.tasks) * info.repeats for info in suite.evals)
    share = min(1.0, max(_QUICK_SHARE, _FEWEST_IF_QUICK / max(1, whole)))
    return {info.name: math.ceil(share * info.repeats) for info in suite.evals}


def most_attempts(rules: GateRules) -> float:
    """Gives the attempts to plan. The sample's power says how many of them are sent."""
    margin = _USUAL_MARGIN if rules.margin is None else min(rules.margin, _USUAL_MARGIN)
    return min(_MOST_OF_ALL, _MOST_ATTEMPTS * (_USUAL_MARGIN / max(margin, 1e-3)) ** 2)


def _power(run: Run, left_out: Collection[str]) -> Power:
    weights = [info.weight for info in run.suite.evals if info.name not in left_out]
    return Power(standard_of(run).alpha, run.rules.margin, weights)


def _spent_before(side: Measurement) -> int:
    """Gives the tokens of the probes and the trials."""
    spent = spend_of((r for r in side.results if is_trial(r.key.task)), None, side.probed)
    return spent.input_tokens + spent.output_tokens


def _spent_at_most(run: Run, endpoint: Measurement) -> int:
    sides = (side for side in (endpoint, run.reference) if side and not side.saved_in)
    return max(map(_spent_before, sides), default=0) + LONG_REPLY_TOKENS


def _tokens_for_the_sample(run: Run, spent_before: float) -> int:
    """A cap under the default only pauses a test. A reference that is saved has no test to keep."""
    cap = run.rules.tokens or DEFAULT_TOKENS
    tokens = max(cap, DEFAULT_TOKENS) if run.endpoints else cap
    return int(max(1, (tokens - spent_before) * (1 - _FOR_THOSE_IN_FLIGHT)))


def _evals_with_no_tools(run: Run) -> tuple[str, ...]:
    """Names the evals of tool use, if the reference takes no tools and other evals remain."""
    reference, evals = run.reference, run.suite.evals
    names = tuple(info.name for info in evals if info.kind in KINDS_WITH_TOOLS)
    if reference is None or len(names) == len(evals):
        return ()
    trials = {r.outcome for r in reference.results if is_trial(r.key.task) and r.key.eval in names}
    is_refused = reference.settings is not None and reference.settings.tools_refused
    return names if is_refused or (trials == {"wrong"} and not takes_tools(reference)) else ()


def _task_at(difficulty: Difficulty | None, seed: int, attempt: PlannedAttempt) -> Task | None:
    if difficulty is None:
        return None
    level = difficulty.levels[family_of(attempt[1])]
    return make_task(attempt[1], level, difficulty.longest_prompt, seed)


def _may_be_replayed(run: Run, endpoint: Measurement) -> str | None:
    """Says why a cache may have given the replies of an earlier deploy."""
    assert run.reference is not None
    is_replayed = has_cache(endpoint)
    # Some caches keep only the replies at temperature 0, which are those that drift rests on.
    may_span_deploys = len(run.sittings) > 1 and run.build is None
    if run.reference.saved_in or run.seed_is_given or may_span_deploys:
        is_replayed |= bool(endpoint.drift and endpoint.drift.replayed)
    if run.rules.edition == 1 or not is_replayed:
        return None
    if run.reference.saved_in:
        fixed, remedy = "a saved reference's prompts are", ", or name a live reference"
    elif run.suite.role != "generated":
        fixed, remedy = "the suite's prompts are", ", or use the generated tasks"
    elif run.seed_is_given:
        fixed, remedy = "with --eai-seed the prompts are", ", or leave out --eai-seed"
    elif may_span_deploys:
        fixed, remedy = "a resumed run's prompts are", ", or name the deploy with --eai-build"
    else:
        return None
    return (
        f"The endpoint has a response cache, and {fixed} the same each time, so its replies may "
        f"be those of an earlier deploy. Turn the cache off for these requests{remedy}."
    )


QUICK = Quick()
GATE = Gate()
