"""The quick gate's numbers: where repeats go, the combined test, and what it can detect."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb, ndtri

from pytest_eai.stats import paired
from pytest_eai.stats.intervals import Z_POWER
from pytest_eai.stats.paired import Stratum
from pytest_eai.stats.power import smallest_loss

# The false-alarm rate is shared out, so that the three ways to fail add up to it.
ALPHA = 0.05
ALPHA_EARLY_STOP = 0.002
_ALPHA_SINGLE_EVALS = 0.015
_ALPHA_POOLED = ALPHA - ALPHA_EARLY_STOP - _ALPHA_SINGLE_EVALS
ALPHA_EVAL = 0.025  # for an eval's own verdict: one side of a 95% interval, as in the full method

TOKEN_BUDGET = 0.145  # of a full run's tokens
_SMALL_SUITE = 300  # tasks
_WIDEST = 0.1  # a wider interval would leave a sound endpoint undecided too often

_SKILLS = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Candidate:
    """An eval, as the reference's results describe it."""

    weight: float
    tallies: Sequence[tuple[int, int]]  # hits and attempts, for every task
    repeat_tokens: float  # one repeat of the tasks that the reference solved
    full_tokens: float  # the suite's repeats of every task
    full_repeats: int

    @cached_property
    def solved(self) -> Counter[tuple[int, int]]:
        return Counter(tally for tally in self.tallies if tally[0])

    def half_width(self, repeats: int) -> float:
        """Expected of a sound endpoint's ratio."""
        scatter = expected = 0.0
        for (hits, attempts), tasks in self.solved.items():
            spread = hits * (attempts - hits) / (attempts * max(1, attempts - 1))
            scatter += tasks * spread * (1 / repeats + 1 / attempts)
            expected += tasks * hits / attempts
        return paired.ratio_half_width(scatter, expected, repeats)


def allocate(evals: Sequence[Candidate]) -> list[int]:
    """One repeat each. Each further one goes where it narrows the composite most per token, while
    the budget lasts. A suite too small to pass may go over it. None gets over half its repeats."""
    repeats = [1] * len(evals)
    total_weight = sum(e.weight for e in evals)
    is_small = sum(len(e.tallies) for e in evals) < _SMALL_SUITE
    left = sum(TOKEN_BUDGET * e.full_tokens - e.repeat_tokens for e in evals)

    def variance(n: int, count: int) -> float:
        return (evals[n].weight / total_weight * evals[n].half_width(count)) ** 2

    def gain_per_token(n: int) -> float:
        return (variance(n, repeats[n]) - variance(n, repeats[n] + 1)) / evals[n].repeat_tokens

    while True:
        too_wide = is_small and sum(map(variance, range(len(evals)), repeats)) > _WIDEST**2
        options = [
            n
            for n, e in enumerate(evals)
            if repeats[n] < math.ceil(e.full_repeats / 2) and (too_wide or e.repeat_tokens <= left)
        ]
        if not options:
            return repeats
        best = max(options, key=gain_per_token)
        repeats[best] += 1
        left -= evals[best].repeat_tokens


def p_values(
    evals: Sequence[Sequence[Stratum]], weights: Sequence[float]
) -> tuple[float, list[float]]:
    """The gate's p-value, to set against ALPHA, and each eval's own. All tasks pooled show a
    broad loss best, but would drown one in a small eval, so each eval is also tested alone."""
    nulls = [paired.null_distribution(strata, selected=True, weighted=True) for strata in evals]
    own = [null.p_value for null in nulls]
    tests = [(paired.pooled(nulls).p_value, _pooled_alpha(len(evals)))]
    tests += [
        (p_value, _ALPHA_SINGLE_EVALS * weight / sum(weights))
        for p_value, weight in zip(own, weights, strict=True)
    ]
    return min(1.0, *(p_value * ALPHA / alpha for p_value, alpha in tests)), own


def detectable_loss(evals: Sequence[Candidate], repeats: Sequence[int]) -> float:
    """The smallest share of right answers whose loss the pooled test catches four times in five."""
    groups = []
    for candidate, count in zip(evals, repeats, strict=True):
        skills = _skills_given_tally(candidate.tallies)
        groups += [(n, tally, count, skills[tally]) for tally, n in candidate.solved.items()]

    def moments(loss: float) -> NDArray[np.float64]:
        """The statistic's mean, and its variance under the null."""
        total = np.zeros(2)
        for tasks, tally, count, skill in groups:
            hits = np.arange(count + 1)[:, None]
            chances = _binomial(hits, count, _SKILLS * (1 - loss)) @ skill
            total += tasks * chances @ _scores(count, *tally)
        return total

    sound = moments(0)[0]
    z = Z_POWER - float(ndtri(_pooled_alpha(len(evals))))

    def is_caught(loss: float) -> bool:
        mean, variance = moments(loss)
        return bool(sound - mean > z * math.sqrt(variance))

    return smallest_loss(is_caught)


def _pooled_alpha(evals: int) -> float:
    return _ALPHA_POOLED + (_ALPHA_SINGLE_EVALS if evals == 1 else 0)


@cache
def _scores(attempts: int, reference_hits: int, reference_attempts: int) -> NDArray[np.float64]:
    """For each count of hits: what it adds to the statistic, and to its variance under the null."""
    rows = []
    for hits in range(attempts + 1):
        total = hits + reference_hits
        fewest, chances = paired.split_chances(total, attempts, reference_attempts, True)
        possible = fewest + np.arange(len(chances))
        expected = chances @ possible
        weight = paired.task_weight(Stratum(hits, attempts, reference_hits, reference_attempts))
        rows.append((weight * (hits - expected), weight**2 * chances @ (possible - expected) ** 2))
    return np.array(rows)


def _skills_given_tally(
    tallies: Sequence[tuple[int, int]],
) -> dict[tuple[int, int], NDArray[np.float64]]:
    """How likely each skill is for a task, with the eval's spread of skills fitted by EM."""
    counts = Counter(tallies)
    hits, attempts = np.array(list(counts)).T[:, :, None]
    likelihood = _binomial(hits, attempts, _SKILLS)
    tasks = np.array(list(counts.values()))
    spread = np.ones(len(_SKILLS))
    for _ in range(30):
        posterior = likelihood * spread
        posterior /= posterior.sum(axis=1, keepdims=True)
        spread = tasks @ posterior
    return dict(zip(counts, posterior, strict=True))


def _binomial(
    hits: NDArray[np.int_], attempts: NDArray[np.int_] | int, skills: NDArray[np.float64]
) -> NDArray[np.float64]:
    return np.asarray(comb(attempts, hits) * skills**hits * (1 - skills) ** (attempts - hits))
