"""What the rules against an unearned pass change, on simulated outcomes of the full method."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.records.run import EvalInfo, GateRules, TaskInfo
from pytest_eai.scoring import index
from pytest_eai.scoring.eval_results import EvalResults
from pytest_eai.scoring.pairing import Pairing

_RETRIES = 4


class Case(NamedTuple):
    label: str
    tasks: int  # of each eval
    repeats: int
    kept: tuple[float, ...] = (1.0,)  # for each eval, the share of right answers at the endpoint
    kept_at_reference: tuple[float, ...] = (1.0,)
    breaks_wrong: float = 0.0  # the share of wrong answers whose reply breaks, and is drawn again
    breaks_right: float = 0.0
    margin: float | None = None


CASES = (
    Case("sound, 3,000 tasks and 2 repeats", 3000, 2),
    Case("7.6% lost, 3,000 tasks and 2 repeats", 3000, 2, (0.924,)),
    Case("one eval at 63%, one at 139%, a margin of 10", 200, 5, (0.63, 1), (1, 0.72), margin=0.1),
    Case("75%, and two thirds of its wrong answers break", 200, 5, (0.75,), breaks_wrong=2 / 3),
    Case("sound, and 1% of replies break at random", 200, 5, breaks_wrong=0.01, breaks_right=0.01),
    Case("sound, and 5% of replies break at random", 200, 5, breaks_wrong=0.05, breaks_right=0.05),
)


def passes(case: Case, *, runs: int, seed: int) -> tuple[float, float]:
    """The share of runs that pass by the composite's interval alone, and with every rule."""
    rng, rules = np.random.default_rng(seed), GateRules(margin=case.margin)
    tasks = tuple(TaskInfo(str(n)) for n in range(case.tasks))
    plain = guarded = 0
    for _ in range(runs):
        pairings = []
        for n, (ours, theirs) in enumerate(zip(case.kept, case.kept_at_reference, strict=True)):
            info = EvalInfo(f"eval-{n}", "", case.repeats, tasks)
            skills = rng.beta(0.6, 0.4, (case.tasks, 1))
            own = _rows(info, case, skills * ours, rng)
            reference = _rows(info, Case("", 0, 0), skills * theirs, rng)
            sides = EvalResults(info, case.repeats, own), EvalResults(info, case.repeats, reference)
            pairings.append(Pairing(*sides))
        plain += index.by_intervals(pairings, rules).gate == "pass"
        guarded += index.compare(pairings, rules).gate == "pass"
    return plain / runs, guarded / runs


def table(*, runs: int, seed: int) -> Iterator[str]:
    yield "| endpoint: % of runs that pass | by the interval alone | with these rules |"
    yield "| --- | --- | --- |"
    for case in CASES:
        plain, guarded = passes(case, runs=runs, seed=seed)
        yield f"| {case.label} | {100 * plain:.1f} | {100 * guarded:.1f} |"


def _rows(
    info: EvalInfo, case: Case, skills: NDArray[np.float64], rng: np.random.Generator
) -> dict[str, tuple[AttemptResult, ...]]:
    """The last retry is taken to come whole, so that the error budget plays no part."""
    shape = len(info.tasks), info.repeats
    hits, draws, is_open = rng.random(shape) < skills, np.zeros(shape, int), np.ones(shape, bool)
    for _ in range(_RETRIES):
        is_open &= rng.random(shape) < np.where(hits, case.breaks_right, case.breaks_wrong)
        draws += is_open
        hits = np.where(is_open, rng.random(shape) < skills, hits)
    return {
        task.id: tuple(
            AttemptResult(
                AttemptKey("", info.name, task.id, n),
                "correct" if hit else "wrong",
                broken_draws=broken,
            )
            for n, (hit, broken) in enumerate(zip(row, counts, strict=True), 1)
        )
        for task, row, counts in zip(info.tasks, hits.tolist(), draws.tolist(), strict=True)
    }
