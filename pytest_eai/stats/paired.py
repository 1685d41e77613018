"""An exact test of two sides, task by task, and the ratio that goes with it.

If both sides are the same, a task's hits fall among its attempts at random, whatever its
difficulty. So, given their total, the endpoint's share is hypergeometric. Where a task was asked
only because the reference hit it, splits that leave the reference with none could not have been
seen: taking them out of that distribution removes the selection's bias exactly.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_eai.records.summary import Figure
from pytest_eai.stats.intervals import Z_95

Chances = NDArray[np.float64]  # of 0, 1, 2, ...

# Imagined misses that widen a ratio's interval, so that a few right answers do not look certain.
_PRIOR_MISSES = 2
_DIRECT_PRODUCTS = 10_000_000


class Stratum(NamedTuple):
    """One task's attempts on both sides."""

    hits: int
    attempts: int
    reference_hits: int
    reference_attempts: int


class Baseline(NamedTuple):
    """What a task adds to a ratio: `credit` times the endpoint's rate, over `expected`."""

    expected: float
    credit: float = 1.0


class NullDistribution(NamedTuple):
    """A weighted count of the endpoint's hits, and its chances if both sides are the same."""

    observed: int
    chances: Chances

    @property
    def p_value(self) -> float:
        """The chance of so few hits, or fewer."""
        return min(1.0, float(self.chances[: self.observed + 1].sum()))

    @property
    def p_value_of_more(self) -> float:
        """The chance of so many hits, or more."""
        return min(1.0, float(self.chances[self.observed :].sum()))


def fewer_hits_p_value(strata: Iterable[Stratum]) -> float:
    """The stratified exact test, one-sided, on tasks that were chosen blind."""
    return null_distribution(strata, selected=False, weighted=False).p_value


def null_distribution(
    strata: Iterable[Stratum], *, selected: bool, weighted: bool
) -> NullDistribution:
    observed = 0
    alike: Counter[tuple[int, int, int]] = Counter()
    for stratum, tasks in Counter(strata).items():
        margins = _margins(stratum)
        fewest, chances = split_chances(*margins, selected)
        if len(chances) > 1:
            observed += tasks * (stratum.hits - fewest) * (task_weight(stratum) if weighted else 1)
            alike[margins] += tasks
    by_weight: dict[int, list[Chances]] = defaultdict(list)
    for margins, tasks in alike.items():
        weight = _weight(*margins) if weighted else 1
        by_weight[weight].append(_summed_chances(*margins, selected, tasks))
    parts = [_stretched(_convolved(chances), weight) for weight, chances in by_weight.items()]
    return NullDistribution(observed, _convolved(parts))


def pooled(parts: Sequence[NullDistribution]) -> NullDistribution:
    observed = sum(part.observed for part in parts)
    return NullDistribution(observed, _convolved([part.chances for part in parts]))


def task_weight(stratum: Stratum) -> int:
    """A miss says more where misses are rare. It depends on the total only, so the test stays
    exact; and it is a small whole number, so that the distribution can be worked out."""
    return _weight(*_margins(stratum))


@cache
def split_chances(
    total: int, attempts: int, reference_attempts: int, selected: bool
) -> tuple[int, Chances]:
    """The fewest of `total` hits that the endpoint can hold, and the chances from there up."""
    fewest = max(0, total - reference_attempts)
    most = min(attempts, total - 1 if selected else total)
    ways = [
        math.comb(attempts, hits) * math.comb(reference_attempts, total - hits)
        for hits in range(fewest, most + 1)
    ]
    all_ways = sum(ways)
    return fewest, np.array([count / all_ways for count in ways])


def selected_baseline(reference_hits: int, reference_attempts: int) -> Baseline:
    """For a task asked because the reference hit it. Each reference attempt is compared only if
    another one would have chosen the task, so the hit that chose it does not flatter it."""
    if reference_hits > 1:
        return Baseline(reference_hits / reference_attempts)
    return Baseline(0.0, reference_hits * (reference_attempts - 1) / reference_attempts)


def paired_ratio(strata: Iterable[Stratum]) -> Figure | None:
    """The ratio on selected tasks, with an interval from their scatter around it."""
    rows = []
    for stratum, tasks in Counter(strata).items():
        expected, credit = selected_baseline(stratum.reference_hits, stratum.reference_attempts)
        rows.append((tasks, credit * stratum.hits / stratum.attempts, expected, stratum.attempts))
    expected_total = math.fsum(tasks * expected for tasks, _, expected, _ in rows)
    if not expected_total:
        return None
    ratio = math.fsum(tasks * got for tasks, got, _, _ in rows) / expected_total
    scatter = math.fsum(tasks * (got - ratio * expected) ** 2 for tasks, got, expected, _ in rows)
    most_attempts = max(attempts for *_, attempts in rows)
    return Figure(ratio, ratio_half_width(scatter, expected_total, most_attempts))


def ratio_half_width(scatter: float, expected_total: float, attempts: int) -> float:
    return Z_95 * math.sqrt(scatter + _PRIOR_MISSES / attempts**2) / expected_total


def _margins(stratum: Stratum) -> tuple[int, int, int]:
    return stratum.hits + stratum.reference_hits, stratum.attempts, stratum.reference_attempts


def _weight(total: int, attempts: int, reference_attempts: int) -> int:
    # Losing a share of the right answers shifts a task's log-odds by 1 / its chance of a miss. A
    # weaker model shifts all alike. The square root lies between, and does well on both.
    everything = attempts + reference_attempts
    return min(8, round(2 * math.sqrt((everything + 1) / (everything - total + 0.5))))


@lru_cache(maxsize=4096)
def _summed_chances(
    total: int, attempts: int, reference_attempts: int, selected: bool, tasks: int
) -> Chances:
    if tasks == 1:
        return split_chances(total, attempts, reference_attempts, selected)[1]
    halves = (tasks // 2, tasks - tasks // 2)
    return _convolved(
        [_summed_chances(total, attempts, reference_attempts, selected, n) for n in halves]
    )


def _stretched(chances: Chances, weight: int) -> Chances:
    stretched = np.zeros((len(chances) - 1) * weight + 1)
    stretched[::weight] = chances
    return stretched


def _convolved(parts: Iterable[Chances]) -> Chances:
    result = np.ones(1)
    for part in parts:
        if len(result) * len(part) < _DIRECT_PRODUCTS:
            result = np.convolve(result, part)
        else:  # only in suites of thousands of tasks; it blurs chances under 1e-15
            length = len(result) + len(part) - 1
            size = 1 << length.bit_length()
            result = np.fft.irfft(np.fft.rfft(result, size) * np.fft.rfft(part, size))[:length]
        result[result < 1e-100] = 0  # their products would be subnormal, and slow
    return result
