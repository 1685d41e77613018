"""False alarms and power of both gates, on simulated outcomes, through the product's statistics.

    python -m benchmarks.calibration [--runs 2000] [--seed 1]

Every run draws new tasks and a new reference. It exits 1 if a target is missed.
"""

import argparse
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks import calibration_guards
from pytest_eai.records.run import GateRules
from pytest_eai.records.summary import Figure, Gate, Verdict
from pytest_eai.scoring.gate import decide
from pytest_eai.scoring.guards import EvalReading, objection
from pytest_eai.stats import power, quick
from pytest_eai.stats.intervals import blend, mean_figure, ratio_figure, verdict_of
from pytest_eai.stats.paired import Stratum, null_distribution, paired_ratio
from pytest_eai.stats.sequential import SequentialTest

Skills = NDArray[np.float64]


class Shape(NamedTuple):
    name: str
    tasks: int
    repeats: int
    score: float
    tokens: int  # of one attempt


V1_0 = (
    Shape("tools", 500, 3, 0.37, 18_000),
    Shape("reasoning", 250, 10, 0.40, 20_000),
    Shape("context", 25, 10, 0.65, 96_000),
)
SMALL = (Shape("tools", 12, 3, 0.8, 1000), Shape("reasoning", 12, 3, 0.7, 1000))

# The share of an attempt's variance that lies between tasks. Skills follow a beta distribution.
SPREADS = {"polarised": 0.75, "mixed": 0.5, "even": 0.25}


class Loss(NamedTuple):
    label: str
    share: float  # of the right answers
    only_in: str | None = None
    spares_sure_tasks: bool = False

    def applied(self, shape: Shape, skills: Skills) -> Skills:
        if self.only_in not in (None, shape.name):
            return skills
        if not self.spares_sure_tasks:
            return skills * (1 - self.share)

        def at(odds: float) -> Skills:
            return odds * skills / (1 - skills + odds * skills)

        wanted = (1 - self.share) * skills.mean()
        return at(1 - power.smallest_loss(lambda cut: at(1 - cut).mean() <= wanted))


NONE = Loss("none (false alarms)", 0)
UNIFORM_3, UNIFORM_5, UNIFORM_10 = (Loss(f"{n}% everywhere", n / 100) for n in (3, 5, 10))
TOOLS_10 = Loss("10% in tool use alone", 0.1, "tools")
LOSSES = (
    NONE,
    UNIFORM_3,
    UNIFORM_5,
    UNIFORM_10,
    TOOLS_10,
    Loss("10% in reasoning alone", 0.1, "reasoning"),
    Loss("10% in long context alone", 0.1, "context"),
    Loss("20% in long context alone", 0.2, "context"),
    Loss("5% everywhere, sparing sure tasks", 0.05, spares_sure_tasks=True),
)
STATED = "the loss that it says it would catch"


@dataclass
class Cell:
    """A value for each run."""

    full: list[bool] = field(default_factory=list)
    quick: list[bool] = field(default_factory=list)


@dataclass
class Calibration:
    below: dict[str, Cell] = field(default_factory=lambda: defaultdict(Cell))
    sound_passes: Cell = field(default_factory=Cell)
    sound_fails: Cell = field(default_factory=Cell)  # by any rule of the gate
    tokens: list[float] = field(default_factory=list)  # the quick gate's share
    stated_full: list[float] = field(default_factory=list)
    stated_quick: list[float] = field(default_factory=list)

    def rates(self, loss: Loss) -> tuple[float, float]:
        cell = self.below[loss.label]
        return fmean(cell.full), fmean(cell.quick)


class Reading(NamedTuple):
    below: bool
    gate: Gate | None = None  # worked out only for a sound endpoint


class World:
    """One draw of tasks, and of a reference on them."""

    def __init__(self, shapes: Sequence[Shape], spread: float, rng: np.random.Generator) -> None:
        self._shapes, self._rng = shapes, rng
        self._weights = [1.0] * len(shapes)
        size = 1 / spread - 1
        self._skills = [rng.beta(s.score * size, (1 - s.score) * size, s.tasks) for s in shapes]
        drawn = self._outcomes(NONE)
        self._reference_scores = [outcomes.mean(axis=1).tolist() for outcomes in drawn]
        self._hits = [outcomes.sum(axis=0) for outcomes in drawn]
        self.candidates = [
            quick.Candidate(
                weight=1.0,
                tallies=[(count, shape.repeats) for count in hits.tolist()],
                repeat_tokens=np.count_nonzero(hits) * shape.tokens,
                full_tokens=shape.tasks * shape.repeats * shape.tokens,
                full_repeats=shape.repeats,
            )
            for shape, hits in zip(shapes, self._hits, strict=True)
        ]
        self.repeats = quick.allocate(self.candidates)

    @property
    def quick_tokens(self) -> float:
        used = sum(c.repeat_tokens * n for c, n in zip(self.candidates, self.repeats, strict=True))
        return used / sum(candidate.full_tokens for candidate in self.candidates)

    def full_method(self, loss: Loss) -> Reading:
        drawn = self._outcomes(loss)
        ratios = [
            ratio_figure(mean_figure(outcomes.mean(axis=1).tolist()), mean_figure(theirs))
            for outcomes, theirs in zip(drawn, self._reference_scores, strict=True)
        ]
        ratio = blend([ratio for ratio in ratios if ratio], self._weights)
        verdict = verdict_of(ratio)
        if loss.share:
            return Reading(verdict == "below")
        evals = [
            [
                Stratum(ours, shape.repeats, theirs, shape.repeats)
                for ours, theirs in zip(outcomes.sum(axis=0).tolist(), hits.tolist(), strict=True)
            ]
            for shape, outcomes, hits in zip(self._shapes, drawn, self._hits, strict=True)
        ]
        return Reading(verdict == "below", _gate(verdict, ratio, ratios, evals, selected=False))

    def stated_by_full_method(self) -> float:
        sides = zip(self._shapes, self._outcomes(NONE), self._reference_scores, strict=True)
        return power.detectable_loss(
            [
                power.EvalNoise(
                    1.0, s.tasks, power.noise_of(ours.mean(axis=1).tolist()), power.noise_of(theirs)
                )
                for s, ours, theirs in sides
            ]
        )

    def quick_gate(self, loss: Loss) -> Reading:
        evals = list(self._strata(loss))
        below = quick.p_values(evals, self._weights)[0] <= quick.ALPHA
        if loss.share:
            return Reading(below)
        # False alarms include any early stop that some order of replies could bring about.
        below = below or self._could_stop([task for tasks in evals for task in tasks])
        ratios = list(map(paired_ratio, evals))
        ratio = blend([r for r in ratios if r], self._weights) if all(ratios) else None
        verdict: Verdict = "below" if below else "within"
        return Reading(below, _gate(verdict, ratio, ratios, evals, selected=True))

    def _outcomes(self, loss: Loss) -> list[NDArray[np.bool_]]:
        return [
            self._rng.random((shape.repeats, shape.tasks)) < loss.applied(shape, skills)
            for shape, skills in zip(self._shapes, self._skills, strict=True)
        ]

    def _strata(self, loss: Loss) -> Iterator[list[Stratum]]:
        for shape, skills, hits, repeats in zip(
            self._shapes, self._skills, self._hits, self.repeats, strict=True
        ):
            ours = self._rng.binomial(repeats, loss.applied(shape, skills)[hits > 0])
            pairs = zip(ours.tolist(), hits[hits > 0].tolist(), strict=True)
            yield [Stratum(got, repeats, theirs, shape.repeats) for got, theirs in pairs]

    def _could_stop(self, tasks: list[Stratum]) -> bool:
        tasks = [tasks[n] for n in self._rng.permutation(len(tasks))]
        unsent = [Stratum(0, *task[1:]) for task in tasks]
        test = SequentialTest(unsent, quick.ALPHA_EARLY_STOP)
        for position, task in enumerate(tasks):
            test.update(position, task, still_out=0)
        return test.rejects


def _gate(
    verdict: Verdict,
    ratio: Figure | None,
    ratios: Sequence[Figure | None],
    evals: Sequence[Sequence[Stratum]],
    *,
    selected: bool,
) -> Gate:
    gate = decide(verdict, ratio, GateRules()).gate
    if gate == "fail" or ratio is None:
        return gate
    readings = []
    for own, strata in zip(ratios, evals, strict=True):
        assert own is not None
        null = null_distribution(strata, selected=selected, weighted=True)
        by_test: Verdict = "below" if null.p_value <= quick.ALPHA_EVAL else "within"
        readings.append(EvalReading("", own, by_test if selected else verdict_of(own), null))
    decision = objection(readings, GateRules())
    return decision.gate if decision else gate


def calibrate(
    shapes: Sequence[Shape],
    spread: float,
    losses: Sequence[Loss],
    *,
    runs: int,
    seed: int,
    check_stated: bool = False,
) -> Calibration:
    rng = np.random.default_rng(seed)
    found = Calibration()
    for _ in range(runs):
        world = World(shapes, spread, rng)
        found.tokens.append(world.quick_tokens)
        for loss in losses:
            full, fast = world.full_method(loss), world.quick_gate(loss)
            found.below[loss.label].full.append(full.below)
            found.below[loss.label].quick.append(fast.below)
            if loss is NONE:
                for cell, gate in ((found.sound_passes, "pass"), (found.sound_fails, "fail")):
                    cell.full.append(full.gate == gate)
                    cell.quick.append(fast.gate == gate)
        if check_stated:
            found.stated_full.append(world.stated_by_full_method())
            found.stated_quick.append(quick.detectable_loss(world.candidates, world.repeats))
            cell = found.below[STATED]
            cell.full.append(world.full_method(Loss(STATED, found.stated_full[-1])).below)
            cell.quick.append(world.quick_gate(Loss(STATED, found.stated_quick[-1])).below)
    return found


def false_alarm_limit(runs: int) -> float:
    """5%, and two standard errors of the simulation."""
    return quick.ALPHA + 2 * math.sqrt(quick.ALPHA * (1 - quick.ALPHA) / runs)


def has_too_many_false_alarms(found: Calibration) -> bool:
    worst = max(fmean(found.sound_fails.full), fmean(found.sound_fails.quick))
    return worst > false_alarm_limit(len(found.tokens))


def missed_targets(found: Calibration) -> Iterator[str]:
    if has_too_many_false_alarms(found):
        yield "over 5% false alarms"
    if max(found.tokens) > 0.15:
        yield "over 15% of the tokens"
    for loss, allowed in ((UNIFORM_3, 0.05), (UNIFORM_5, 0.05), (UNIFORM_10, 0.12)):
        full, fast = found.rates(loss)
        if fast < full - allowed:
            yield f"too weak at {loss.label}"
    full, fast = found.rates(TOOLS_10)
    if fast < 2 * full:
        yield f"not twice as strong at {TOOLS_10.label}"


def _table(columns: dict[str, Calibration]) -> Iterator[str]:
    def row(label: str, cells: Sequence[str]) -> str:
        return f"| {label} | {' | '.join(cells)} |"

    def both(full: Sequence[float], fast: Sequence[float]) -> str:
        return f"{100 * fmean(full):.1f} / {100 * fmean(fast):.1f}"

    every = list(columns.values())
    yield row("loss: % of runs `below`, full / quick", list(columns))
    yield row("---", ["---"] * len(columns))
    for label in every[0].below:
        yield row(label, [both(c.below[label].full, c.below[label].quick) for c in every])
    if every[0].stated_full:
        yield row("that loss, %", [both(c.stated_full, c.stated_quick) for c in every])
    passes = [both(c.sound_passes.full, c.sound_passes.quick) for c in every]
    yield row("a sound endpoint passes, %", passes)
    fails = [both(c.sound_fails.full, c.sound_fails.quick) for c in every]
    yield row("a sound endpoint fails, by any rule, %", fails)
    tokens = [f"{100 * fmean(c.tokens):.1f} ({100 * max(c.tokens):.1f})" for c in every]
    yield row("quick gate's tokens, % (most)", tokens)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    size = vars(parser.parse_args())
    large = {n: calibrate(V1_0, s, LOSSES, check_stated=True, **size) for n, s in SPREADS.items()}
    print(f"Simulated, {size['runs']:,} runs a cell.\n\nA suite of v1.0's size\n")
    print(*_table(large), sep="\n", flush=True)
    small_losses = (NONE, Loss("30% everywhere", 0.3))
    small = {name: calibrate(SMALL, s, small_losses, **size) for name, s in SPREADS.items()}
    print("\nTwo evals of 12 tasks and 3 repeats\n", *_table(small), sep="\n")
    runs = max(1, size["runs"] // 10)
    print(f"\nAgainst an unearned pass, {runs:,} runs a row\n")
    print(*calibration_guards.table(runs=runs, seed=size["seed"]), sep="\n")
    missed = [f"{name}: {miss}" for name, found in large.items() for miss in missed_targets(found)]
    missed += [
        f"{name}, small suite: over 5% false alarms"
        for name, found in small.items()
        if has_too_many_false_alarms(found)
    ]
    print("", *(missed or ["Every target is met."]), sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
