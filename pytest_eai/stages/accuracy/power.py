"""How large a paired sample has to be, and which loss a sample of a given size could catch.

The size follows from what both sides got right together, and never from which side got it. The test
is exact given those totals, so letting them set the size leaves its rate of false alarms as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pytest_eai.records import false_alarms
from pytest_eai.records.run import Run
from pytest_eai.scoring.eval_results import GRADED, tally
from pytest_eai.stats import checkpoints
from pytest_eai.stats.paired import Stratum

RULED_OUT = 0.1  # the loss that a pass rules out, unless there is a margin

# A loss, and the share of runs that should catch it. Ending early costs a few points of each.
_AIM, _LEAST = (0.05, 0.85), (0.1, 0.98)
_FEWEST_ATTEMPTS = 1200  # in a whole sample, so that a fault in a few replies has the time to show
_ASSUMED_SCORE = 0.8
_WITHIN_TASKS = 0.6  # the share of an attempt's variance that pairing is assumed to leave


class Amount(NamedTuple):
    """What some attempts at one eval tell."""

    attempts: float = 0
    hits: float = 0  # the mean of the two sides
    variance: float = 0  # of the difference in hits between two sound sides

    @classmethod
    def of_task(cls, task: Stratum) -> "Amount":
        hits, ours, their_hits, theirs = task
        if not (ours and theirs):
            return cls()
        return cls(ours, ours * (hits + their_hits) / (ours + theirs), ours**2 * task.variance)

    @classmethod
    def assumed(cls, attempts: float, score: float) -> "Amount":
        return cls(attempts, attempts * score, 2 * attempts * score * (1 - score) * _WITHIN_TASKS)

    def plus(self, other: "Amount", times: float = 1) -> "Amount":
        return Amount(*(mine + times * its for mine, its in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Power:
    """What the gate's sample must be able to show."""

    alpha: float
    margin: float | None
    weights: Sequence[float]  # of the evals

    def share(self, amounts: Sequence[Amount], spent: float = 0) -> float:
        """Gives the share of the whole sample that is in. `spent` is the share of its tokens. Once
        they are gone, the sample ends as soon as it is large enough for a verdict."""
        attempts, hits, variance = map(sum, zip(*amounts, strict=True))
        if not all(each.hits for each in amounts):
            return 0.0
        ruled_out = RULED_OUT if self.margin is None else self.margin
        # With a margin, the interval also decides in place of the test for a loss.
        too_wide = false_alarms.UNDECIDED + (0 if self.margin is None else self.alpha)
        weighted = zip(self.weights, amounts, strict=True)
        error = sum(
            (w / e.hits) ** 2 * (e.variance + checkpoints.IMAGINED_MISSES) for w, e in weighted
        )
        enough = (
            checkpoints.error_to_clear(ruled_out, too_wide) ** 2 * sum(self.weights) ** 2 / error
        )
        whole = min(enough, attempts / _FEWEST_ATTEMPTS)
        if self.margin is None:
            aim, least = (
                hits / checkpoints.hits_to_catch(*each, variance / hits, self.alpha, len(amounts))
                for each in (_AIM, _LEAST)
            )
            whole, enough = min(whole, aim), min(enough, least)
        return max(whole, min(spent, enough))

    def growth(self, amounts: Sequence[Amount], spent: float, share: float, most: float) -> float:
        """Gives how many times its size a sample has to grow to reach a share, up to `most`."""
        times = 1.0
        while times < most:
            if self.share([Amount().plus(each, times) for each in amounts], spent * times) >= share:
                break
            times *= 1.03
        return min(times, most)


def assumed_score(run: Run) -> float:
    graded = [r for r in run.reference.results if r.outcome in GRADED] if run.reference else []
    return tally(graded, count_errored=False).rate if graded else _ASSUMED_SCORE
