"""From a run's raw results to the one value that every report is rendered from."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from itertools import islice

from pytest_eai.checks import CHECKS, Check
from pytest_eai.diagnosis.notes import diagnose
from pytest_eai.records.run import Measurement, Ruling, Run
from pytest_eai.records.settings import Settings
from pytest_eai.records.summary import DriftSummary, EndpointSummary, Note, Stage, Summary
from pytest_eai.scoring.agreement import regraded
from pytest_eai.scoring.comparison import Comparison, obstacles_of
from pytest_eai.scoring.obstacles import FIXED_BY_RESUMING
from pytest_eai.scoring.speed import dollars_per_task, slowdown_of, speed_of
from pytest_eai.scoring.spend import judge_spend_of, whole_spend_of
from pytest_eai.scoring.worst_tasks import trailing_tasks
from pytest_eai.stages import own_tests
from pytest_eai.stages.drift.compare import compare_drift
from pytest_eai.stages.drift.stage import drift_of
from pytest_eai.stages.loop import judge_stages
from pytest_eai.stages.scan.verdict import judge_scan
from pytest_eai.summary.remarks import endpoint_remarks, run_remarks

SAME_AS_REFERENCE = (
    "The reference has the same URL, model and settings as this endpoint, so comparing them shows "
    "nothing. Name another deployment as the reference."
)
_MISSED_SHOWN = 3


def summarize(run: Run, now: datetime | None = None) -> Summary:
    run = regraded(run)
    check, reference = CHECKS[run.method], run.reference
    everyone = [reference, *run.endpoints] if reference else run.endpoints
    return Summary(
        model=run.model,
        suite=run.suite,
        method=run.method,
        simulated=any(measurement.simulated for measurement in everyone),
        build=run.build,
        reference=_reference_summary(check, run, reference) if reference else None,
        endpoints=tuple(_endpoint_summary(check, run, endpoint) for endpoint in run.endpoints),
        made=now or datetime.now(timezone.utc),
        rules=run.rules,
        remarks=tuple(run_remarks(run, check)),
        judge_spend=judge_spend_of(run),
        run_id=run.id,
        sittings=run.sittings,
        outline=check.outline(run.suite),
        profile=run.profile,
        seed=run.seed if check.probes or run.seed else None,
        probes_left_out=run.probes_left_out,
    )


def with_rulings(run: Run, summary: Summary) -> Run:
    """Adds to a run what its summary decided, for the store."""

    def ruled(endpoint: Measurement, own: EndpointSummary) -> Measurement:
        evals = {name: each.verdict for name, each in own.evals.items()}
        stages = tuple((each.name, each.outcome, each.text) for each in own.stages)
        return replace(endpoint, ruling=Ruling(own.verdict, own.gate, own.reason, evals, stages))

    return replace(run, endpoints=tuple(map(ruled, run.endpoints, summary.endpoints)))


def describe(
    check: Check,
    measurement: Measurement,
    comparison: Comparison,
    drift: DriftSummary | None = None,
    reference: Measurement | None = None,
) -> EndpointSummary:
    """Adds the diagnosis, and what is known of the endpoint, to a comparison."""
    notes, gap = diagnose(measurement, comparison.pairings, comparison.ratio, drift)
    scan = judge_scan(measurement, reference)
    costliest = max(gap, key=lambda part: part.loss).cause if gap else "unexplained"
    is_a_riddle = comparison.verdict == "below" and costliest == "unexplained"
    return EndpointSummary(
        name=measurement.name,
        date=measurement.date,
        verdict=comparison.verdict,
        reason=comparison.reason,
        gate=comparison.gate if measurement.gated else "off",
        index=comparison.index,
        ratio=comparison.ratio,
        evals=comparison.evals,
        notes=own_tests.notes(measurement) + scan.notes + notes,
        remarks=(
            *endpoint_remarks(measurement, comparison),
            *scan.remarks,
            *own_tests.remarks(measurement),
        ),
        gap=gap,
        drift=drift,
        detectable_loss=comparison.detectable_loss,
        repeats_needed=comparison.repeats_needed,
        tokens_needed=comparison.tokens_needed,
        difference=comparison.difference,
        p_value=comparison.p_value,
        settings=_settings_sent(check, measurement.settings),
        spend=whole_spend_of(measurement),
        setup=measurement.setup,
        hosted=measurement.hosted,
        saved_in=measurement.saved_in,
        simulated=measurement.simulated,
        unfinished=_is_unfinished(comparison),
        stages=comparison.stages,
        probes=scan.probes + own_tests.results(measurement),
        host=measurement.host,
        served_model=measurement.served_model,
        api=measurement.api,
        attempts=sum(result.outcome != "skipped" for result in measurement.results),
        stopped=None if measurement.stopped_early else measurement.stopped,
        missed=_missed(measurement, reference, notes) if is_a_riddle else (),
        speed=speed_of(measurement),
        dollars_per_task=dollars_per_task(measurement),
    )


def _settings_sent(check: Check, settings: Settings | None) -> dict[str, str]:
    shown = settings.shown() if settings else {}
    if shown and check.name == "drift":  # of what was negotiated, its probe keeps only the effort
        return {"temperature": "0", "reasoning_effort": shown["reasoning_effort"]}
    return shown


def _missed(
    endpoint: Measurement, reference: Measurement | None, notes: Sequence[Note]
) -> tuple[str, ...]:
    told = {attempt for note in notes for attempt in note.attempts}
    unexplained = (str(t.example) for t in trailing_tasks(endpoint, reference) if not t.signs)
    return tuple(islice((each for each in unexplained if each not in told), _MISSED_SHOWN))


def _is_unfinished(comparison: Comparison) -> bool:
    if comparison.unfinished is not None:
        return comparison.unfinished
    kinds = {found.kind for pairing in comparison.pairings for found in obstacles_of(pairing)}
    return comparison.verdict == "none" and not kinds.isdisjoint(FIXED_BY_RESUMING)


def _reference_summary(check: Check, run: Run, reference: Measurement) -> EndpointSummary:
    comparison = Comparison((), {}, "none", "undecided", None)
    if check.accuracy:
        comparison = check.accuracy.reference_scores(run, reference)
    elif not run.endpoints:  # it is being saved
        comparison = replace(comparison, unfinished=reference_problem(run) is not None)
    summary = describe(check, replace(reference, gated=False), comparison)
    if reference.drift is None:
        return summary
    # Hidden sampling shows without a comparison, and a reference can have it too.
    return replace(summary, notes=summary.notes + compare_drift(reference.drift, None).notes)


def reference_problem(run: Run) -> str | None:
    """Says why the run's reference must not be saved."""
    if (reference := run.reference) is None:
        return "This run has no reference."
    problems = (stage.reference_problem(run, reference) for stage in CHECKS[run.method].stages)
    return next(filter(None, problems), None)


def _endpoint_summary(check: Check, run: Run, endpoint: Measurement) -> EndpointSummary:
    comparison = judge_stages(check.stages, run, endpoint)
    summary = describe(check, endpoint, comparison, drift_of(run, endpoint), run.reference)
    summary = _with_slowdown(summary, run, endpoint)
    if endpoint.same_as_reference:
        summary = _against_itself(summary)
    return _as_ruled(replace(summary, build=run.build), endpoint.ruling)


def _with_slowdown(summary: EndpointSummary, run: Run, endpoint: Measurement) -> EndpointSummary:
    """Speed is judged last, from the replies of the stages, and has no requests of its own."""
    outcome, said = slowdown_of(endpoint, run.reference, run.rules.max_slowdown)
    stages = (
        (*summary.stages, Stage("speed", outcome)) if summary.stages and outcome != "off" else ()
    )
    if (summary.gate, outcome) in (("pass", "undecided"), ("pass", "fail"), ("undecided", "fail")):
        summary = replace(summary, gate=outcome, reason=said)
    return replace(summary, slowdown=said, stages=stages or summary.stages)


def _as_ruled(summary: EndpointSummary, ruling: Ruling | None) -> EndpointSummary:
    if ruling is None:
        return summary
    evals = summary.evals.items()
    return replace(
        summary,
        verdict=ruling.verdict,
        gate=ruling.gate,
        reason=ruling.reason,
        evals={name: replace(e, verdict=ruling.evals.get(name, "none")) for name, e in evals},
        stages=tuple(Stage(*each) for each in ruling.stages),
    )


def _against_itself(summary: EndpointSummary) -> EndpointSummary:
    """Only a probe's failure stands, since it needs no comparison."""
    if any(probe.status == "failed" for probe in summary.probes):
        return replace(summary, remarks=(*summary.remarks, SAME_AS_REFERENCE))
    return replace(
        summary,
        verdict="none",
        gate="off" if summary.gate == "off" else "undecided",
        reason=SAME_AS_REFERENCE,
        evals={name: replace(each, verdict="none") for name, each in summary.evals.items()},
        drift=summary.drift and replace(summary.drift, gate="undecided"),
        repeats_needed=None,
    )
