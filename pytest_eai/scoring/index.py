"""The full method: scores from repeats, ratios to the reference, the composite and its gate."""

from collections.abc import Sequence
from statistics import fmean

from pytest_eai.records.run import EvalInfo, GateRules, Measurement, SuiteInfo
from pytest_eai.records.summary import EvalSummary
from pytest_eai.scoring.comparison import (
    Comparison,
    blend_all,
    eval_summary,
    obstacles_of,
    why_no_verdict,
)
from pytest_eai.scoring.eval_results import results_of
from pytest_eai.scoring.gate import decide
from pytest_eai.scoring.guards import guarded
from pytest_eai.scoring.pairing import Pairing
from pytest_eai.stats import power
from pytest_eai.stats.intervals import mean_figure, ratio_figure, verdict_of

# Without results: half the tasks are solved, and half of the variance lies between tasks.
_ASSUMED_SCORE = 0.5
_ASSUMED_TASK_VARIANCE = 0.125


def pair(info: EvalInfo, endpoint: Measurement, reference: Measurement | None) -> Pairing:
    theirs = results_of(info, reference, is_reference=True) if reference else None
    return Pairing(results_of(info, endpoint), theirs)


def score_eval(pairing: Pairing, *, partial: bool = False) -> EvalSummary:
    own, shared = pairing.own, _shared_scores(pairing)
    score = mean_figure(own.repeat_scores) if own.complete and own.repeat_scores else None
    ratio = ratio_figure(*map(mean_figure, shared)) if shared else None
    left_out = partial and (not own.results or own.counts["skipped"] > 0)
    reason = why_no_verdict([pairing], obstacles_of(pairing), partial=left_out)
    return eval_summary(pairing, score, ratio, verdict_of(ratio), reason)


def compare(pairings: Sequence[Pairing], rules: GateRules, *, partial: bool = False) -> Comparison:
    """Takes a pairing for every eval of the suite. Each may have its own reference."""
    return guarded(lambda these: by_intervals(these, rules, partial=partial), pairings, rules)


def by_intervals(
    pairings: Sequence[Pairing], rules: GateRules, *, partial: bool = False
) -> Comparison:
    """The figures and verdicts, with a gate that goes by the composite alone."""
    evals = {p.own.info.name: score_eval(p, partial=partial) for p in pairings}
    index = blend_all(pairings, [summary.score for summary in evals.values()])
    ratio = blend_all(pairings, [summary.ratio for summary in evals.values()])
    obstacles = [obstacle for pairing in pairings for obstacle in obstacles_of(pairing)]
    reason = why_no_verdict(pairings, obstacles, partial=partial)
    if reason or ratio is None:
        return Comparison(pairings, evals, "none", "undecided", reason, index, ratio)

    verdict = verdict_of(ratio)
    noise = [_eval_noise(p, *shared) for p in pairings if (shared := _shared_scores(p))]
    gate, reason, distance = decide(verdict, ratio, rules)
    needed = None
    if distance is not None:
        repeats = power.repeats_to_resolve(noise, distance)
        needed = dict.fromkeys(evals, repeats) if repeats else None
        reason = f"{reason} {_more_repeats(repeats)}"
    detectable = power.detectable_loss(noise)
    return Comparison(pairings, evals, verdict, gate, reason, index, ratio, detectable, needed)


def _shared_scores(pairing: Pairing) -> tuple[list[float], list[float]] | None:
    """Both sides' repeat scores, on the tasks that count on both."""
    own, reference, tasks = pairing.own, pairing.reference, pairing.baselines
    if not (reference and tasks and own.complete and reference.complete):
        return None
    return own.repeat_scores_on(tasks), reference.repeat_scores_on(tasks)


def _eval_noise(pairing: Pairing, ours: list[float], theirs: list[float]) -> power.EvalNoise:
    weight, tasks = pairing.own.info.weight, len(pairing.baselines)
    return power.EvalNoise(weight, tasks, power.noise_of(ours), power.noise_of(theirs))


def _more_repeats(repeats: int | None) -> str:
    if repeats is None:
        return f"Even {power.MAX_REPEATS:,} repeats would hardly decide it: add tasks."
    return f"About {repeats} repeats on both sides should decide it (--eai-repeats {repeats})."


def forecast_detectable_loss(
    suite: SuiteInfo, repeats: dict[str, int], reference: Measurement | None
) -> float | None:
    """Gives the loss that a run could detect, before anything is sent. None if it can give no
    verdict. `reference` may be any earlier measurement."""
    if not suite.evals or not all(info.tasks for info in suite.evals):
        return None
    evals = [_expected_noise(info, repeats.get(info.name, 0), reference) for info in suite.evals]
    if any(
        min(e.endpoint.repeats, e.reference.repeats) < 2 or not e.reference.score for e in evals
    ):
        return None
    return power.detectable_loss(evals)


def _expected_noise(info: EvalInfo, repeats: int, reference: Measurement | None) -> power.EvalNoise:
    score, task_variance, reference_repeats = _ASSUMED_SCORE, _ASSUMED_TASK_VARIANCE, repeats
    if reference:
        scored = results_of(info, reference, is_reference=True)
        if repeated := [tally for tally in scored.tallies.values() if tally.of > 1]:
            score = fmean([tally.rate for tally in repeated])
            task_variance = fmean([hits * (of - hits) / (of * (of - 1)) for hits, of in repeated])
        if reference.saved_in:
            reference_repeats = scored.repeats
    variance = task_variance / len(info.tasks)
    return power.EvalNoise(
        info.weight,
        len(info.tasks),
        power.Noise(score, variance, repeats),
        power.Noise(score, variance, reference_repeats),
    )
