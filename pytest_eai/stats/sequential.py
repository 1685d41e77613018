"""A test that may be looked at after every result.

Tasks stand in an order fixed beforehand. Each multiplies a likelihood ratio, of a gross loss
against none, whose expectation is 1 for a sound endpoint; so the running product passes 1/alpha
with a chance of at most alpha (Ville's inequality). Results come in another order, which may depend
on whether they are right. So a task that is still out takes the lowest ratio that it could yet
have: the product is then never above the one that the finished run will show.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from pytest_eai.stats.paired import Stratum, split_chances

_GROSS_ODDS = 0.15  # of a hit, as a multiple of the reference's


class SequentialTest:
    def __init__(self, tasks: Sequence[Stratum], alpha: float) -> None:
        """`tasks` have no hits yet, and all of the endpoint's attempts are still out."""
        self._log_ratios = np.array([_lowest_log_ratio(task, task.attempts) for task in tasks])
        self._threshold = -math.log(alpha)

    def update(self, position: int, task: Stratum, still_out: int) -> None:
        self._log_ratios[position] = _lowest_log_ratio(task, still_out)

    @property
    def rejects(self) -> bool:
        return bool(self._log_ratios.cumsum().max() >= self._threshold)


@cache
def _lowest_log_ratio(task: Stratum, still_out: int) -> float:
    ratios = []
    for hits in range(task.hits, task.hits + still_out + 1):
        total = hits + task.reference_hits
        fewest, chances = split_chances(total, task.attempts, task.reference_attempts, True)
        tilts = _GROSS_ODDS ** np.arange(len(chances))
        ratios.append(tilts[hits - fewest] / (tilts @ chances))
    return math.log(min(ratios))
