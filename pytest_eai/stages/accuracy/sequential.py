"""Walks along the sample as far as both sides have answered, and decides at its checkpoints.

The checkpoints go by the sample's order and never by which replies came first, so short replies do
not tilt them, and the summary finds in the stored results the decision that the run made.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pytest_eai.kinds.generated.tasks import is_trial
from pytest_eai.records.agreement import KEY_REPEATS
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.faults import capitalised
from pytest_eai.records.run import EvalInfo, Measurement, Run
from pytest_eai.records.values import digest
from pytest_eai.records.words import counted, sentence
from pytest_eai.scoring.comparison import PARTIAL, Comparison, blend_all, eval_summary
from pytest_eai.scoring.eval_results import EvalResults, results_of
from pytest_eai.scoring.guards import guarded, with_refusals
from pytest_eai.scoring.pairing import Pairing
from pytest_eai.scoring.spend import tokens_of
from pytest_eai.stages.accuracy.power import Amount, Power
from pytest_eai.stages.accuracy.verdict import score_of, verdict_at
from pytest_eai.stages.base import PlannedAttempt
from pytest_eai.stats.checkpoints import SHARES
from pytest_eai.stats.paired import Stratum

Answers = dict[PlannedAttempt, AttemptResult]

# Attempts at which a gross loss may show. Fewer than the first would be too few to diagnose it.
EARLY_LOOKS = (40, 80, 160, 320)
_FAR_BEHIND = 0.8  # of the reference's hits
_HOPELESS = 100  # attempts at an eval, after which a reference with no hit there will have none


def sample_order(run: Run, repeats: Mapping[str, int]) -> list[PlannedAttempt]:
    """Any beginning of it is a fair sample: every task once before any is repeated, and the evals
    in the suite's own proportions. With a saved reference, only what that holds."""
    places: list[tuple[float, PlannedAttempt]] = []
    for info in run.suite.evals:
        tasks = _tasks(run, info)
        for repeat in range(repeats.get(info.name, 0)):
            places += [
                ((repeat + rank / len(tasks)) / info.repeats, (info.name, task, repeat + 1))
                for rank, task in enumerate(tasks)
            ]
    order = [attempt for _, attempt in sorted(places)]
    if run.reference is None or not run.reference.saved_in:
        return order
    held = {result.key[1:] for result in run.reference.results if result.outcome != "skipped"}
    return [attempt for attempt in order if attempt in held]


def _tasks(run: Run, info: EvalInfo) -> list[str]:
    ids = [task.id for task in info.tasks]
    if run.suite.role == "generated":  # they come mixed, and the longest prompts first
        return [task for task in ids if not is_trial(task)]
    return sorted(ids, key=digest)


def answers_in(results: Iterable[AttemptResult]) -> Answers:
    return {result.key[1:]: result for result in results if result.outcome != "skipped"}


@dataclass(frozen=True)
class Design:
    order: Sequence[PlannedAttempt]
    more_power: str  # what to do about an interval that is too wide
    tokens: float = math.inf  # for the sample, on either side
    power: Power | None = None  # None: the sample ends only with its order or its tokens
    left_out: Collection[str] = ()  # evals
    spent_before: float = 0  # tokens, on the side that has spent the most


class Outlook(NamedTuple):
    attempts: float
    tokens: float  # on the costlier side, with those spent before the sample


class SampleTest:
    """Tests one endpoint. `ours` and `theirs` may grow between two calls of `advance`."""

    def __init__(
        self, run: Run, design: Design, endpoint: Measurement, ours: Answers, theirs: Answers
    ) -> None:
        self._run = run
        self.design = design
        self._evals = [info for info in run.suite.evals if info.name not in design.left_out]
        self._endpoint = endpoint
        self._sides = ours, theirs
        self._tokens = [0, 0]
        self._tasks: dict[tuple[str, str], Stratum] = {}
        self._amounts = {info.name: Amount() for info in self._evals}
        self._held: defaultdict[tuple[str, str], list[bool]] = defaultdict(list)
        if run.reference and run.reference.saved_in:  # all its repeats of a task count at once
            for attempt, result in theirs.items():
                if attempt[2] not in KEY_REPEATS:
                    self._held[attempt[:2]].append(result.outcome == "correct")
        self.length = 0  # of the beginning that both sides have answered
        self.seconds = 0.0  # that the endpoint took for those attempts, added up
        self.share = 0.0 if design.order else 1.0
        self._next_look = SHARES[0]
        self.decision: Comparison | None = None

    def advance(self) -> None:
        ours, theirs = self._sides
        while self.decision is None and self.share < 1:
            attempt = self.design.order[self.length]
            if attempt not in ours or attempt not in theirs:
                return
            self._count(attempt)
            is_due = self.share >= self._next_look
            is_due |= bool(self.design.power) and self.length in EARLY_LOOKS
            if self.share >= 1 or (is_due and self.length >= EARLY_LOOKS[0] and ours is not theirs):
                self._look()

    def outlook(self, share: float) -> Outlook | None:
        """Foresees the sample once a share of it is in. None until the lengths are known."""
        design, spent = self.design, max(self._tokens)
        if design.power is None or self.length < EARLY_LOOKS[0]:
            return None
        most = max(1, share * len(design.order) / self.length)
        times = design.power.growth(self._amounts_so_far(), spent / design.tokens, share, most)
        return Outlook(times * self.length, design.spent_before + times * spent)

    @property
    def is_far_behind(self) -> bool:
        """Tells whether the endpoint has so few hits that a few more attempts may fail it."""
        tasks = self._tasks.values()
        ours = sum(each.hits / each.attempts for each in tasks)
        return ours < _FAR_BEHIND * sum(hits / attempts for *_, hits, attempts in tasks)

    def _count(self, attempt: PlannedAttempt) -> None:
        design, task = self.design, attempt[:2]
        ours, theirs = (answers[attempt] for answers in self._sides)
        self.length += 1
        self.seconds += ours.seconds or 0
        self._tokens[0] += sum(tokens_of(ours))
        self._tokens[1] += sum(tokens_of(theirs))
        before = self._tasks.get(task, Stratum(0, 0, 0, 0))
        hits, asked, their_hits, their_asked = before
        their_tally = their_hits + (theirs.outcome == "correct"), their_asked + 1
        if held := self._held.get(task):
            their_tally = sum(held), len(held)
        elif design.power and not their_asked:  # a logged request's keys are paid for too
            keys = (self._sides[1].get((*task, repeat)) for repeat in KEY_REPEATS)
            self._tokens[1] += sum(sum(tokens_of(key)) for key in keys if key)
        after = Stratum(hits + (ours.outcome == "correct"), asked + 1, *their_tally)
        self._tasks[task] = after
        amount = self._amounts[task[0]].plus(Amount.of_task(before), -1)
        self._amounts[task[0]] = amount.plus(Amount.of_task(after))
        share = max(self._tokens) / design.tokens
        if design.power:
            share = design.power.share(self._amounts_so_far(), share)
        self.share = min(1.0, max(self.share, share, self.length / len(design.order)))

    def _amounts_so_far(self) -> list[Amount]:
        amounts = list(self._amounts.values())
        if self._sides[0] is self._sides[1]:  # a reference that is being saved has no other side
            return [Amount.assumed(e.attempts, e.hits / max(1, e.attempts)) for e in amounts]
        return amounts

    def comparison(self) -> Comparison:
        """The decision, or what is known without one."""
        self.advance()
        if self.decision and not self._run.narrowed:
            return self.decision
        reference = self._run.reference
        cause = self._endpoint.stopped or (reference and reference.stopped) or ""
        cause = sentence(capitalised(cause))
        reason = f"The test of accuracy could not decide on {counted(self.length, 'attempt')}."
        reason = PARTIAL if self._run.narrowed else f"{reason} {cause}".strip()
        found = self._verdict(self.pairings())
        return replace(
            found,
            evals={n: replace(e, verdict="none", reason=None) for n, e in found.evals.items()},
            verdict="none",
            gate="undecided",
            reason=reason,
            detectable_loss=None,
            p_value=None,
            unfinished=not self._run.narrowed,
        )

    def pairings(self) -> list[Pairing]:
        run, (ours, theirs) = self._run, self._sides
        assert run.reference is not None
        asked = Counter(attempt[:2] for attempt in self.design.order[: self.length])
        # A saved reference may hold further repeats of those tasks, and they cost nothing.
        held = asked
        if run.reference.saved_in:
            held = Counter(a[:2] for a in theirs if a[:2] in asked and a[2] not in KEY_REPEATS)
        own = replace(self._endpoint, results=tuple(ours.values()))
        reference = replace(run.reference, results=tuple(theirs.values()))
        return [
            Pairing(
                first_repeats(info, own, asked),
                first_repeats(info, reference, held, is_reference=True),
                sampled=True,
            )
            for info in self._evals
        ]

    def _look(self) -> None:
        self._next_look = next((share for share in SHARES if share > self.share), 1.0)
        pairings = self.pairings()
        found = with_refusals(self._verdict, pairings, self._run.rules)
        if found.unfinished:
            theirs = [each.reference for each in pairings if each.reference and self.design.power]
            tried = (each for each in theirs if len(each.results) >= _HOPELESS)
            if any(e.ignores_tools or e.counts["wrong"] == len(e.results) for e in tried):
                self.decision = replace(found, unfinished=False)
            return
        earned = guarded(self._verdict, pairings, self._run.rules)
        if self.share >= 1 or earned.gate == found.gate:
            self.decision = earned

    def _verdict(self, pairings: Sequence[Pairing]) -> Comparison:
        return verdict_at(pairings, self.share, self._run, self._endpoint, self.design.more_power)


def first_repeats(
    info: EvalInfo,
    measurement: Measurement,
    counts: Mapping[tuple[str, str], int],
    *,
    is_reference: bool = False,
) -> EvalResults:
    """`counts` has the number of repeats, by eval and task. A sample may end within a round."""
    repeats = {task: count for (name, task), count in counts.items() if name == info.name}
    whole = results_of(
        info,
        measurement,
        is_reference=is_reference,
        tasks=list(repeats),
        repeats=max(repeats.values(), default=0),
    )
    return replace(whole, rows={task: row[: repeats[task]] for task, row in whole.rows.items()})


def replayed(run: Run, design: Design, endpoint: Measurement) -> SampleTest:
    """The test as the stored results have it. `endpoint` may be the reference itself."""
    assert run.reference is not None
    theirs = answers_in(run.reference.results)
    ours = theirs if endpoint is run.reference else answers_in(endpoint.results)
    return SampleTest(run, design, endpoint, ours, theirs)


def scores_alone(run: Run, side: Measurement, *, is_reference: bool = True) -> Comparison:
    """On as much of the sample as it was asked. Alone, it has no verdict and needs no reason."""
    answers = answers_in(side.results)
    counts = Counter(a[:2] for a in sample_order(run, side.repeats) if a in answers)
    by_eval = (first_repeats(e, side, counts, is_reference=is_reference) for e in run.suite.evals)
    pairings = [Pairing(scored, None, sampled=True) for scored in by_eval if scored.rows]
    evals = {
        p.own.info.name: eval_summary(p, score_of(p.own), None, "none", None) for p in pairings
    }
    score = blend_all(pairings, [each.score for each in evals.values()])
    return Comparison(pairings, evals, "none", "undecided", None, score, unfinished=False)
