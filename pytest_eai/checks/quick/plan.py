"""What the quick gate sends, and when it may stop early."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import GateRules, Measurement, SuiteInfo
from pytest_eai.records.summary import Figure
from pytest_eai.records.values import digest
from pytest_eai.records.words import counted
from pytest_eai.scoring.eval_results import GRADED, EvalResults, results_of
from pytest_eai.scoring.gate import FLOOR
from pytest_eai.scoring.obstacles import explain, obstacles_in
from pytest_eai.scoring.spend import tokens_of
from pytest_eai.stats.intervals import blend
from pytest_eai.stats.paired import Stratum, paired_ratio
from pytest_eai.stats.quick import ALPHA_EARLY_STOP, Candidate, allocate, detectable_loss
from pytest_eai.stats.sequential import SequentialTest

FEWEST_REFERENCE_REPEATS = 3
_ENOUGH_TO_DIAGNOSE = 40  # graded attempts
_LOOKS = 100  # at most about this many looks at the ratio, which walks every task


@dataclass(frozen=True)
class QuickEval:
    reference: EvalResults
    tasks: Sequence[str]  # those that the reference solved at least once
    repeats: int


def plan_quick(references: Sequence[EvalResults]) -> list[QuickEval]:
    usable = [scored for scored in references if scored.counts["correct"]]
    counts = allocate([candidate(scored) for scored in usable])
    repeats = {scored.info.name: count for scored, count in zip(usable, counts, strict=True)}
    return [QuickEval(s, _solved(s), repeats.get(s.info.name, 0)) for s in references]


def candidate(reference: EvalResults) -> Candidate:
    # Without usage or lengths, every attempt costs the same.
    tokens = {
        task: max(1, sum(sum(tokens_of(result)) for result in row) / len(row))
        for task, row in reference.rows.items()
    }
    return Candidate(
        weight=reference.info.weight,
        tallies=list(reference.tallies.values()),
        repeat_tokens=sum(tokens[task] for task in _solved(reference)),
        full_tokens=sum(tokens.values()) * reference.info.repeats,
        full_repeats=reference.info.repeats,
    )


def forecast_detectable_loss(suite: SuiteInfo, reference: Measurement) -> float | None:
    plan = plan_quick([results_of(info, reference, is_reference=True) for info in suite.evals])
    if not all(part.repeats for part in plan):
        return None
    candidates = [candidate(part.reference) for part in plan]
    return detectable_loss(candidates, [part.repeats for part in plan])


def quick_attempts(suite: SuiteInfo, reference: Measurement) -> list[tuple[str, str, int]]:
    """(eval, task, repeat), in the order to send."""
    return [
        (part.reference.info.name, task, repeat + 1)
        for part, task in _in_order(_checked_plan(suite, reference))
        for repeat in range(part.repeats)
    ]


class EarlyStop:
    """Watches one endpoint. What is still out, errored or ungraded counts in its favour."""

    def __init__(self, suite: SuiteInfo, reference: Measurement, rules: GateRules) -> None:
        self._plan = _checked_plan(suite, reference)
        order = _in_order(self._plan)
        self._positions = {(p.reference.info.name, task): n for n, (p, task) in enumerate(order)}
        self._tasks = [Stratum(0, p.repeats, *p.reference.tallies[task]) for p, task in order]
        self._graded: Counter[int] = Counter()  # by position
        self._test = SequentialTest(self._tasks, ALPHA_EARLY_STOP)
        self._margin = rules.margin
        self._seen = 0
        self._between_looks = max(1, len(order) // _LOOKS)

    def observe(self, result: AttemptResult) -> bool:
        """Takes each attempt's grade once. True: the endpoint is grossly broken."""
        position = self._positions.get((result.key.eval, result.key.task))
        if position is None or result.outcome not in GRADED:
            return False
        task = self._tasks[position]
        if self._graded[position] == task.attempts:
            return False
        self._graded[position] += 1
        self._seen += 1
        task = self._tasks[position] = task._replace(hits=task.hits + (result.outcome == "correct"))
        self._test.update(position, task, still_out=task.attempts - self._graded[position])
        if self._seen < _ENOUGH_TO_DIAGNOSE or self._seen % self._between_looks:
            return False
        return self._test.rejects and self._is_gross(self._ratio_at_best())

    def _is_gross(self, ratio: Figure) -> bool:
        """A milder loss runs to the end, where it is measured and explained better."""
        if self._margin is None:
            return ratio.value < FLOOR
        # Twice the half-width is 3.9 standard errors: 1 in 20,000 for each look.
        return ratio.value + 2 * (ratio.half_width or 0) < 1 - self._margin

    def _ratio_at_best(self) -> Figure:
        furthest = max(self._graded)
        strata: dict[str, list[Stratum]] = {part.reference.info.name: [] for part in self._plan}
        for (name, _), position in self._positions.items():
            if position <= furthest:
                task = self._tasks[position]
                still_out = task.attempts - self._graded[position]
                strata[name].append(task._replace(hits=task.hits + still_out))
        ratios = [paired_ratio(tasks) or Figure(1.0, 0.0) for tasks in strata.values()]
        return blend(ratios, [part.reference.info.weight for part in self._plan])


def _checked_plan(suite: SuiteInfo, reference: Measurement) -> list[QuickEval]:
    by_eval = [results_of(info, reference, is_reference=True) for info in suite.evals if info.tasks]
    for scored in by_eval:
        if scored.repeats < FEWEST_REFERENCE_REPEATS:
            raise UsageError(
                f"--eai-quick needs a reference of at least three repeats, and this one has "
                f"{counted(scored.repeats, 'repeat')} of {scored.info.name}. Save it again with "
                f"--eai-save-reference and --eai-repeats={FEWEST_REFERENCE_REPEATS} or more."
            )
    if problem := explain([obstacle for scored in by_eval for obstacle in obstacles_in(scored)]):
        raise UsageError(f"--eai-quick can give no verdict with this reference: {problem}")
    return plan_quick(by_eval)


def _solved(reference: EvalResults) -> list[str]:
    return [task for task, tally in reference.tallies.items() if tally.hits]


def _in_order(plan: Sequence[QuickEval]) -> list[tuple[QuickEval, str]]:
    """Shuffled, with each eval spread evenly, so that any beginning is a sample of the whole."""
    places = []
    for part in plan:
        for rank, task in enumerate(sorted(part.tasks, key=digest)):
            places.append(((rank + 0.5) / len(part.tasks), part, task))
    return [(part, task) for _, part, task in sorted(places, key=lambda place: place[0])]
