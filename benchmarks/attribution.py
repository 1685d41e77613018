"""Does the diagnosis name the simulator's faults, alone and in pairs, and price them rightly?

    python -m benchmarks.attribution [--runs 5] [--sound-runs 150]

The simulator knows which fault turned each right answer wrong: that is the true loss. It exits 1
if a target is missed, other than by the one pair that cannot be told apart.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from statistics import fmean, median
from typing import Any, NamedTuple

from benchmarks.attribution_runs import Lite
from pytest_eai.simulator.deployment import Deployment

LARGE = 0.10  # a loss whose price must be right
TOLERANCE = 0.25
VISIBLE = 0.02  # in a pair, one fault can leave the other less than this to spoil

Losses = dict[str, float]  # by cause


class Fault(NamedTuple):
    switch: str
    value: float
    cause: str

    def __str__(self) -> str:
        return f"{self.switch}={self.value}"


FAULTS = (
    Fault("output_cap", 450, "output-cap"),
    Fault("context_limit", 2000, "context-limit"),
    Fault("truncate_at", 1200, "context-truncated"),
    Fault("short_reasoning", 0.7, "short-reasoning"),
    Fault("tool_markup", 0.6, "tool-markup"),
    Fault("malformed_arguments", 0.6, "tool-arguments"),
    Fault("changed_types", 0.7, "tool-arguments"),
    Fault("dropped_calls", 1.0, "tool-arguments"),
    Fault("empty_answers", 0.2, "empty-answer"),
    Fault("repetition", 0.2, "repetition"),
    Fault("filtered", 0.2, "errors"),
    Fault("loss", 0.15, "unexplained"),
)

# A known miss: short reasoning marks every attempt, so it also takes a loss that leaves no sign.
INSEPARABLE = {"short-reasoning", "unexplained"}

# What the model does on both sides, and so must never be blamed on the endpoint.
QUIRKS = {
    "output_cap": 1200,
    "tool_markup": 0.02,
    "malformed_arguments": 0.02,
    "changed_types": 0.02,
    "dropped_calls": 0.05,
    "empty_answers": 0.01,
    "repetition": 0.005,
}


class Trial:
    """One seed, and its reference."""

    def __init__(self, lite: Lite, seed: int) -> None:
        self._lite, self._seed = lite, seed
        self._reference = lite.measure("reference", Deployment(seed=seed))
        results = self._reference.measurement.results
        self._solved = Counter(r.key.eval for r in results if r.outcome == "correct")

    def true_and_found(self, faults: Sequence[Fault]) -> tuple[Losses, Losses]:
        switches: dict[str, Any] = {fault.switch: fault.value for fault in faults}
        endpoint = self._lite.measure("endpoint", Deployment(seed=self._seed, **switches))
        true = dict.fromkeys((fault.cause for fault in faults), 0.0)
        for (name, cause), lost in endpoint.culprits.items():
            true[cause] += lost / self._solved[name] / len(self._solved)
        gap = self._lite.summary(endpoint, self._reference).gap
        return true, {part.cause: part.loss for part in gap}


class Pricing(NamedTuple):
    """Medians over the runs."""

    cause: str
    true: float
    found: float
    error: float  # as a share of the true loss

    @property
    def is_off(self) -> bool:
        return self.true >= LARGE and abs(self.error) > TOLERANCE


class Case(NamedTuple):
    faults: tuple[Fault, ...]
    leads: float  # the share of runs in which no other cause is priced above a true one
    prices: list[Pricing]

    @property
    def name(self) -> str:
        return " + ".join(map(str, self.faults))


def study(trials: Sequence[Trial], *faults: Fault) -> Case:
    truths, gaps = zip(*(trial.true_and_found(faults) for trial in trials), strict=True)
    prices = []
    for cause in truths[0]:
        pairs = [(truth[cause], gap.get(cause, 0)) for truth, gap in zip(truths, gaps, strict=True)]
        error = median(found / true - 1 if true else 0 for true, found in pairs)
        prices.append(Pricing(cause, *map(median, zip(*pairs, strict=True)), error))
    return Case(faults, fmean(map(_true_causes_lead, truths, gaps)), prices)


def _true_causes_lead(truth: Losses, gap: Losses) -> bool:
    named = {cause: loss for cause, loss in gap.items() if cause != "unexplained"}
    best_wrong = max((loss for cause, loss in named.items() if cause not in truth), default=0)
    wanted = [cause for cause in truth if cause != "unexplained" and truth[cause] >= VISIBLE]
    return all(named.get(cause, 0) > best_wrong for cause in wanted) if wanted else not named


def blamed_share(lite: Lite, runs: int, **both_sides: Any) -> float:
    """How often a sound endpoint gets a note. Each is the next one's reference."""
    sound = (lite.measure(f"sound-{n}", Deployment(**both_sides)) for n in range(runs + 1))
    return fmean(bool(lite.summary(ours, theirs).notes) for theirs, ours in pairwise(sound))


def _rows(cases: Sequence[Case]) -> Iterator[str]:
    yield "| fault | cause | leads, % of runs | true points | found | error |"
    yield "| --- | --- | --- | --- | --- | --- |"
    for case in cases:
        for price in case.prices:
            yield (
                f"| {case.name} | {price.cause} | {100 * case.leads:.0f} | {100 * price.true:.1f} "
                f"| {100 * price.found:.1f} | {price.error:+.0%} |"
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--sound-runs", type=int, default=150)
    size = parser.parse_args()
    lite = Lite()
    trials = [Trial(lite, seed) for seed in range(size.runs)]
    singles = [study(trials, fault) for fault in FAULTS]
    print(f"Simulated, on the lite suite, {size.runs} runs a case.\n", *_rows(singles), sep="\n")
    pairs = [study(trials, *pair) for pair in combinations(FAULTS, 2)]
    errors = [abs(p.error) for case in pairs for p in case.prices if p.true >= LARGE]
    print(
        f"\n{len(pairs)} pairs: the true causes lead in {fmean(c.leads for c in pairs):.1%} of "
        f"runs. Of {len(errors)} losses of 10 points or more, the median is priced "
        f"{median(errors):.0%} off, and the worst {max(errors):.0%}.\n"
    )
    missed = [c for c in singles + pairs if c.leads < 0.5 or any(p.is_off for p in c.prices)]
    if missed:
        print("Missed:\n", *_rows(missed), "", sep="\n")
    blamed = {
        "lite": blamed_share(lite, size.sound_runs),
        "lite, a model with quirks": blamed_share(lite, size.sound_runs, **QUIRKS),
        "12 tasks and 3 repeats, a model with quirks": blamed_share(
            Lite(tasks=4, repeats=3), size.sound_runs, **QUIRKS
        ),
    }
    for name, share in blamed.items():
        print(f"A sound endpoint gets a note in {share:.1%} of {size.sound_runs} runs ({name}).")
    unknown = [case for case in missed if {fault.cause for fault in case.faults} != INSEPARABLE]
    return 1 if unknown or max(blamed.values()) >= 0.05 else 0


if __name__ == "__main__":
    sys.exit(main())
