"""A paired test that is looked at a few times as its sample grows, and may end either way.

`share` is the part of the whole sample that is in. The line for a loss falls as the share grows, as
O'Brien and Fleming's does, so early looks spend few of the false alarms. The line for no loss rises
to meet it at the last look.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scipy.special import ndtri

from pytest_eai.records.summary import Figure
from pytest_eai.stats import paired
from pytest_eai.stats.intervals import Z_95, Z_POWER
from pytest_eai.stats.paired import Stratum

Strata = Counter[Stratum]  # an eval's tasks, counted by their results

SHARES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)

_SINGLE_EVALS = 0.2  # their part of the false alarms. All tasks pooled have the rest
_FOR_MANY_LOOKS = 0.1  # standard errors that these looks add to a single one's line
_MOST_OVER_THE_LAST = 1.8  # keeps the first lines within reach of a gross loss
_HEAD_START = 2.0  # sides that are level so far pass at about half the sample
_SUSPECT_EVAL = 1.5  # standard errors of loss in one eval, at which a pass has to wait


class Reading(NamedTuple):
    is_below: bool
    is_clear: bool  # the rest of the sample would hardly show a loss
    evals_below: list[bool]


def read(evals: Sequence[Strata], share: float, alpha: float) -> Reading:
    nulls = [paired.null_distribution(strata, selected=False, weighted=True) for strata in evals]
    pooled, last = paired.pooled(nulls), _last_line(alpha, len(evals))
    own_last = _line_of(alpha * _SINGLE_EVALS / len(evals)) if len(evals) > 1 else last
    evals_below = [-ndtri(null.p_value) >= _at(own_last, share) for null in nulls]
    is_below = -ndtri(pooled.p_value) >= _at(last, share) or any(evals_below)
    is_clear = _loss(pooled) * math.sqrt(share) <= (last + _HEAD_START) * share - _HEAD_START
    is_clear &= all(_loss(null) < _SUSPECT_EVAL for null in nulls)
    return Reading(bool(is_below), is_clear and not is_below, list(map(bool, evals_below)))


def widened(ratio: Figure, share: float) -> Figure:
    """An interval that may be held against a margin at this look."""
    factor = 1.0 if share >= 1 else _at(Z_95 + _FOR_MANY_LOOKS, share) / Z_95
    return Figure(ratio.value, (ratio.half_width or 0) * factor)


def ratio(strata: Strata) -> Figure | None:
    expected, variance = _moments(strata)
    if not expected:
        return None
    got = math.fsum(tasks * each.hits / each.attempts for each, tasks in strata.items())
    most_attempts = max(stratum.attempts for stratum in strata)
    return Figure(got / expected, paired.ratio_half_width(variance, expected, most_attempts))


def detectable_loss(evals: Sequence[Strata], share: float, alpha: float) -> float | None:
    """The loss that the whole sample catches four times in five, going by the part that is in."""
    strata = sum(evals, Counter[Stratum]())
    expected, variance = _moments(strata)
    if not expected:
        return None
    repeats = sum(tasks * each.attempts for each, tasks in strata.items()) / strata.total()
    return smallest_caught(
        expected * repeats / share, variance * repeats**2 / share, alpha, len(evals)
    )


def smallest_caught(hits: float, variance: float, alpha: float, evals: int) -> float:
    """`variance` is that of the difference in hits between two sound sides. Each hit that is lost
    adds to it, by about a half."""
    square = (_last_line(alpha, evals) + Z_POWER) ** 2
    lost = square / 4 + math.sqrt(square**2 / 16 + square * (variance + 1))
    return min(1.0, lost / hits)


def _moments(strata: Strata) -> tuple[float, float]:
    """The reference's rates summed, and the variance of the endpoint's sum about that."""
    expected = variance = 0.0
    for (hits, ours, their_hits, theirs), tasks in strata.items():
        both, total = ours + theirs, hits + their_hits
        expected += tasks * their_hits / theirs
        variance += tasks * total * (both - total) / ((both - 1) * ours * theirs)
    return expected, variance


def _loss(null: paired.NullDistribution) -> float:
    """In standard errors. A tie counts half, so that sides that never differ are level."""
    return float(-ndtri((null.p_value + 1 - null.p_value_of_more) / 2))


def _last_line(alpha: float, evals: int) -> float:
    return _line_of(alpha * (1 - _SINGLE_EVALS) if evals > 1 else alpha)


def _line_of(alpha: float) -> float:
    return _FOR_MANY_LOOKS - float(ndtri(alpha))


def _at(last: float, share: float) -> float:
    return min(last / math.sqrt(share), last + _MOST_OVER_THE_LAST)
