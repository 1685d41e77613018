"""The quick gate's verdict: one endpoint against the reference's repeats, task by task."""

from collections.abc import Sequence

from pytest_eai.checks.quick.plan import QuickEval, candidate, plan_quick
from pytest_eai.records.run import GateRules, Measurement
from pytest_eai.records.summary import EvalSummary, Verdict
from pytest_eai.scoring.comparison import (
    Comparison,
    blend_all,
    eval_summary,
    obstacles_of,
    why_no_verdict,
)
from pytest_eai.scoring.eval_results import EvalResults, results_of
from pytest_eai.scoring.gate import decide
from pytest_eai.scoring.guards import guarded
from pytest_eai.scoring.obstacles import FIXED_BY_RESUMING, Obstacle
from pytest_eai.scoring.pairing import Pairing
from pytest_eai.stats import quick
from pytest_eai.stats.intervals import verdict_of
from pytest_eai.stats.paired import Stratum, paired_ratio

_STOPPED = "The quick gate stopped early."


def compare(
    endpoint: Measurement, references: Sequence[EvalResults], rules: GateRules, *, partial: bool
) -> Comparison:
    pairings = [_pairing(part, endpoint) for part in plan_quick(references)]
    stopped = endpoint.stopped_early
    return guarded(lambda these: _by_test(these, rules, partial, stopped), pairings, rules)


def _by_test(
    pairings: Sequence[Pairing], rules: GateRules, partial: bool, stopped_early: bool
) -> Comparison:
    references = [pairing.reference for pairing in pairings if pairing.reference]
    strata = [_strata(pairing) for pairing in pairings]
    p_value, own_p_values = quick.p_values(strata, [scored.info.weight for scored in references])
    evals = {
        pairing.own.info.name: _eval_summary(pairing, tasks, own, stopped_early)
        for pairing, tasks, own in zip(pairings, strata, own_p_values, strict=True)
    }
    ratio = blend_all(pairings, [summary.ratio for summary in evals.values()])
    obstacles = [found for p in pairings for found in _obstacles(p, stopped_early)]
    if reason := why_no_verdict(pairings, obstacles, partial=partial):
        return Comparison(pairings, evals, "none", "undecided", reason, ratio=ratio)
    if stopped_early:
        reason = f"Grossly below the reference. {_STOPPED}"
        return Comparison(pairings, evals, "below", "fail", reason, ratio=ratio)

    verdict: Verdict = "below" if p_value <= quick.ALPHA else "within"
    gate, reason, _ = decide(verdict, ratio, rules)
    if gate == "undecided":
        reason = f"{reason} Run without --eai-quick, or add tasks."
    elif gate == "fail" and verdict_of(ratio) == "within":
        reason = f"{reason} The task-by-task test decides, and is sharper than that interval."
    repeats = [pairing.own.repeats for pairing in pairings]
    detectable = quick.detectable_loss([candidate(scored) for scored in references], repeats)
    return Comparison(
        pairings, evals, verdict, gate, reason, None, ratio, detectable, p_value=p_value
    )


def _pairing(part: QuickEval, endpoint: Measurement) -> Pairing:
    scored = results_of(part.reference.info, endpoint, tasks=part.tasks, repeats=part.repeats)
    return Pairing(scored, part.reference, selected=True)


def _strata(pairing: Pairing) -> list[Stratum]:
    theirs = pairing.reference.tallies if pairing.reference else {}
    return [Stratum(*pairing.own.tallies[task], *theirs[task]) for task in pairing.baselines]


def _obstacles(pairing: Pairing, stopped_early: bool) -> list[Obstacle]:
    found = obstacles_of(pairing)
    if stopped_early:  # the rule counted all that was unfinished in the endpoint's favour
        return [obstacle for obstacle in found if obstacle.kind not in FIXED_BY_RESUMING]
    if not found and not any(baseline.expected for baseline in pairing.baselines.values()):
        fact = f"{pairing.own.info.name} has no task that the reference solved twice"
        return [Obstacle("zero", fact, "That leaves nothing to compare: run without --eai-quick.")]
    return found


def _eval_summary(
    pairing: Pairing, strata: Sequence[Stratum], p_value: float, stopped_early: bool
) -> EvalSummary:
    """It has no score: the tasks that were left out would count in one."""
    reason = why_no_verdict([pairing], _obstacles(pairing, stopped_early), partial=False)
    whole = pairing.own.complete
    if stopped_early and not whole:
        reason = reason or _STOPPED
    ratio = paired_ratio(strata) if whole or stopped_early else None
    return eval_summary(
        pairing, None, ratio, "below" if p_value <= quick.ALPHA_EVAL else "within", reason
    )
