"""An exact test of two sides, task by task.

If both sides are the same, a task's hits fall among its attempts at random, whatever its
difficulty. So, given their total, the endpoint's share is hypergeometric.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Chances = NDArray[np.float64]  # of 0, 1, 2, ...

_DIRECT_PRODUCTS = 10_000_000


class Stratum(NamedTuple):
    """One task's attempts on both sides."""

    hits: int
    attempts: int
    reference_hits: int
    reference_attempts: int

    @property
    def variance(self) -> float:
        """Gives the variance of the difference in the two sides' rates, if both are the same."""
        both, total = self.attempts + self.reference_attempts, self.hits + self.reference_hits
        return total * (both - total) / ((both - 1) * self.attempts * self.reference_attempts)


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
    """Gives the one-sided p-value of the stratified exact test."""
    return null_distribution(strata, weighted=False).p_value


def null_distribution(strata: Iterable[Stratum], *, weighted: bool) -> NullDistribution:
    observed = 0
    alike: Counter[tuple[int, int, int]] = Counter()
    for (hits, attempts, reference_hits, reference_attempts), tasks in Counter(strata).items():
        margins = hits + reference_hits, attempts, reference_attempts
        fewest, chances = _split_chances(*margins)
        if len(chances) > 1:
            observed += tasks * (hits - fewest) * (_weight(*margins) if weighted else 1)
            alike[margins] += tasks
    by_weight: dict[int, list[Chances]] = defaultdict(list)
    for margins, tasks in alike.items():
        weight = _weight(*margins) if weighted else 1
        by_weight[weight].append(_summed_chances(*margins, tasks))
    parts = [_stretched(_convolved(chances), weight) for weight, chances in by_weight.items()]
    return NullDistribution(observed, _convolved(parts))


def pooled(parts: Sequence[NullDistribution]) -> NullDistribution:
    observed = sum(part.observed for part in parts)
    return NullDistribution(observed, _convolved([part.chances for part in parts]))


@cache
def _split_chances(total: int, attempts: int, reference_attempts: int) -> tuple[int, Chances]:
    """The fewest of `total` hits that the endpoint can hold, and the chances from there up."""
    fewest = max(0, total - reference_attempts)
    most = min(attempts, total)
    ways = [
        math.comb(attempts, hits) * math.comb(reference_attempts, total - hits)
        for hits in range(fewest, most + 1)
    ]
    all_ways = sum(ways)
    return fewest, np.array([count / all_ways for count in ways])


def _weight(total: int, attempts: int, reference_attempts: int) -> int:
    """Weighs a miss more where misses are rare. It depends on the total only, so the test stays
    exact; and it is a small whole number, so that the distribution can be worked out."""
    # Losing a share of the right answers shifts a task's log-odds by 1 / its chance of a miss. A
    # weaker model shifts all alike. The square root lies between, and does well on both.
    everything = attempts + reference_attempts
    return min(8, round(2 * math.sqrt((everything + 1) / (everything - total + 0.5))))


@lru_cache(maxsize=4096)
def _summed_chances(total: int, attempts: int, reference_attempts: int, tasks: int) -> Chances:
    if tasks == 1:
        return _split_chances(total, attempts, reference_attempts)[1]
    halves = (tasks // 2, tasks - tasks // 2)
    return _convolved([_summed_chances(total, attempts, reference_attempts, n) for n in halves])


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
