"""The few distributions that the tests need. scipy has them, and would add 140 MB to an install."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist

_TINY, _EXACT = 1e-300, 1e-15
_MOST_TERMS = 100_000


def normal_below(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


def normal_quantile(chance: float) -> float:
    return NormalDist().inv_cdf(chance) if 0 < chance < 1 else math.copysign(math.inf, chance - 0.5)


def beta_below(a: float, b: float, x: float) -> float:
    """Gives the regularised incomplete beta function, by its continued fraction."""
    if not 0 < x < 1:
        return float(x >= 1)
    if x > (a + 1) / (a + b + 2):  # the fraction converges fast only below the mean
        return 1 - _beta_fraction(b, a, 1 - x)
    return _beta_fraction(a, b, x)


def _beta_fraction(a: float, b: float, x: float) -> float:
    value, upper, lower = 1.0, 1.0, 0.0
    for n in range(1, _MOST_TERMS):
        m = n // 2
        term = x * (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) / ((a + n - 1) * (a + n))
        upper, lower = (1 + term / upper) or _TINY, 1 / ((1 + term * lower) or _TINY)
        value *= upper * lower
        if abs(upper * lower - 1) < _EXACT:
            break
    beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - beta) / (a * value)


def beta_quantile(a: float, b: float, chance: float) -> float:
    """Inverts `beta_below`, by halving."""
    low, high = 0.0, 1.0
    while high - low > _EXACT * high and high > _TINY:
        middle = (low + high) / 2
        low, high = (middle, high) if beta_below(a, b, middle) < chance else (low, middle)
    return high


def rate_interval(hits: float, tries: float) -> tuple[float, float]:
    """Gives a rate's 95% interval, by Clopper and Pearson. The counts need not be whole."""
    low = beta_quantile(hits, tries - hits + 1, 0.025) if hits else 0.0
    return low, beta_quantile(hits + 1, tries - hits, 0.975) if hits < tries else 1.0


def at_least(hits: float, tries: float, chance: float) -> float:
    """Gives the chance of so many hits or more. The counts need not be whole."""
    if not 0 < hits < tries + 1:
        return float(hits <= 0)
    return beta_below(hits, tries - hits + 1, chance)


def t_below(degrees: float, t: float) -> float:
    tail = beta_below(degrees / 2, 0.5, degrees / (degrees + t * t)) / 2
    return tail if t < 0 else 1 - tail


def t_quantile(degrees: float, chance: float) -> float:
    """Is for a chance of over a half."""
    if degrees <= 0:
        return math.nan
    return math.sqrt(degrees * (1 / beta_quantile(degrees / 2, 0.5, 2 * (1 - chance)) - 1))


def chi_square_above(degrees: int, value: float) -> float:
    if (half := value / 2) <= 0:
        return 1.0
    powers = (n / 2 for n in range(degrees % 2, degrees, 2))
    terms = (math.exp(k * math.log(half) - half - math.lgamma(k + 1)) for k in powers)
    return sum(terms) + degrees % 2 * math.erfc(math.sqrt(half))


def rank_p_value(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Tests for greater values than theirs, by Mann and Whitney, in the normal approximation."""
    tied, size = sorted(Counter([*ours, *theirs]).items()), len(ours) + len(theirs)
    ends = itertools.accumulate(count for _, count in tied)
    rank = {value: end - (count - 1) / 2 for (value, count), end in zip(tied, ends, strict=True)}
    excess = sum(map(rank.__getitem__, ours)) - len(ours) * (size + 1) / 2
    ties = sum(count**3 - count for _, count in tied) / (size * (size - 1))
    spread = math.sqrt(len(ours) * len(theirs) * (size + 1 - ties) / 12)
    return normal_below((0.5 - excess) / spread) if spread else 1.0
