"""One model's stored runs as a leaderboard: each endpoint's latest build, in each eval."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta, timezone

from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import REFERENCE, EvalInfo, GateRules, Measurement, Run, SuiteInfo
from pytest_eai.records.summary import EndpointSummary, PastResult, Summary
from pytest_eai.records.words import counted, listed
from pytest_eai.scoring import index
from pytest_eai.scoring.eval_results import results_of
from pytest_eai.scoring.obstacles import obstacles_in
from pytest_eai.summary.ranks import with_ranks
from pytest_eai.summary.summarize import summarize

_ROLE_RANK = {"smoke": 0, "custom": 1, "index": 2}


@dataclass(frozen=True)
class _Entry:
    """One endpoint, or the reference, in one run."""

    run: Run
    measurement: Measurement

    @property
    def is_reference(self) -> bool:
        return self.measurement is self.run.reference

    @property
    def build(self) -> tuple[str | None, str, str]:
        """What was deployed. A run's build names its endpoints', and not its reference's."""
        build = None if self.is_reference else self.run.build
        return build, self.measurement.served_model, self.measurement.api


def may_enter(run: Run) -> bool:
    """The run's header is enough to tell."""
    return run.method == "index" and not (run.unfinished or run.narrowed)


def leaderboard(runs: Sequence[Run], *, now: datetime, max_age_days: float | None) -> Summary:
    """Every endpoint is set against one reference, so that ratios rank as scores do."""
    entries = [
        _Entry(run, measurement)
        for run in filter(may_enter, runs)
        for measurement in filter(None, (run.reference, *run.endpoints))
    ]
    if not entries:
        raise UsageError(
            "No stored run can enter a leaderboard. Only finished, whole runs of the full method "
            "do: `eai show` lists what each run is."
        )
    kept = _without_simulated(entries)
    current = max(kept, key=_currency).run
    suite = current.suite
    by_name = defaultdict(list)
    for entry in kept:
        by_name[entry.measurement.name].append(entry)
    chosen = {name: _best_by_eval(own, suite) for name, own in by_name.items()}
    blends = {name: _blended(own) for name, own in chosen.items() if own}
    reference = blends.pop(REFERENCE, None)
    blend = Run(
        current.model,
        suite,
        reference,
        tuple(blends.values()),
        judge_price=current.judge_price,
        expects_reasoning=current.expects_reasoning,
        profile=current.profile,
    )
    summary = summarize(blend, now)

    def ranked(row: EndpointSummary, own: Sequence[_Entry]) -> EndpointSummary:
        runs = {name: entry.run.id for name, entry in chosen[row.name].items()}
        return replace(
            row,
            evals={name: replace(each, run_id=runs.get(name)) for name, each in row.evals.items()},
            build=next(iter(chosen[row.name].values())).build[0],
            # A reason beside a verdict is about the gate, and there is none here.
            reason=row.reason if row.verdict == "none" else None,
            history=_history(own, suite, reference),
            due=max_age_days is not None and (now - row.date) / timedelta(days=1) > max_age_days,
        )

    return replace(
        summary,
        reference=summary.reference and ranked(summary.reference, ()),
        endpoints=with_ranks([ranked(row, by_name[row.name]) for row in summary.endpoints]),
        remarks=(*summary.remarks, *_remarks(len(entries) - len(kept), kept, blend)),
        leaderboard=True,
    )


def _without_simulated(entries: list[_Entry]) -> list[_Entry]:
    """Simulated results make a leaderboard only where no endpoint has a real one."""
    real = [entry for entry in entries if not entry.measurement.simulated]
    # An endpoint that never answered has no settings, and shows no sign of being simulated.
    has_real_endpoint = any(e.measurement.settings and not e.is_reference for e in real)
    if not has_real_endpoint and any(
        e.measurement.simulated for e in entries if not e.is_reference
    ):
        return entries
    return real or entries


def _currency(entry: _Entry) -> tuple[bool, int, datetime]:
    """The current suite is the one last run, but a smoke check never displaces the Index."""
    return not entry.is_reference, _ROLE_RANK[entry.run.suite.role], entry.measurement.date


def _version(suite: SuiteInfo, name: str) -> object:
    """What must be equal for two results of an eval to compare."""
    for info in suite.evals:
        if info.name == name:
            return info.fingerprint, suite.sampling, suite.judge if info.judged else None
    return None


def _is_current(entry: _Entry, suite: SuiteInfo, info: EvalInfo) -> bool:
    return _version(entry.run.suite, info.name) == _version(suite, info.name)


def _latest_build(entries: Sequence[_Entry], suite: SuiteInfo) -> list[_Entry]:
    """A row is one build: an earlier one's better result says nothing of what is served now."""
    current = [e for e in entries if any(_is_current(e, suite, info) for info in suite.evals)]
    if not current:
        return []
    latest = max(current, key=lambda entry: entry.measurement.date)
    return [entry for entry in current if entry.build == latest.build]


def _best_by_eval(entries: Sequence[_Entry], suite: SuiteInfo) -> dict[str, _Entry]:
    chosen = {}
    of_the_build = _latest_build(entries, suite)
    for info in suite.evals:
        if alike := [entry for entry in of_the_build if _is_current(entry, suite, info)]:
            chosen[info.name] = _best(alike, info)
    return chosen


def _blended(by_eval: dict[str, _Entry]) -> Measurement:
    """One measurement, as old as its oldest part."""
    chosen = {name: entry.measurement for name, entry in by_eval.items()}
    return replace(
        max(chosen.values(), key=lambda part: part.date),
        date=min(part.date for part in chosen.values()),
        repeats={name: part.repeats.get(name, 0) for name, part in chosen.items()},
        results=tuple(r for name, m in chosen.items() for r in m.results if r.key.eval == name),
        gated=False,
    )


def _best(entries: Sequence[_Entry], info: EvalInfo) -> _Entry:
    ranked = sorted(entries, key=lambda entry: _merit(entry, info), reverse=True)
    usable = (entry for entry in ranked if not _is_passed_over(entry, info))
    return next(usable, ranked[0])


def _merit(entry: _Entry, info: EvalInfo) -> tuple[date, int, int, datetime]:
    when, results = entry.measurement.date, entry.measurement.results
    errored = [r.key.task for r in results if r.outcome == "errored" and r.key.eval == info.name]
    return when.astimezone(timezone.utc).date(), -len(set(errored)), -len(errored), when


def _is_passed_over(entry: _Entry, info: EvalInfo) -> bool:
    """What can carry no verdict takes none away, unless it is the endpoint's cache that shows."""
    scored = results_of(info, entry.measurement, is_reference=entry.is_reference)
    return any(entry.is_reference or found.kind != "copies" for found in obstacles_in(scored))


def _history(
    entries: Sequence[_Entry], suite: SuiteInfo, reference: Measurement | None
) -> tuple[PastResult, ...]:
    """Each result of the current suite, against the reference that its run had, if it had one."""
    history = []
    for entry in entries:
        if entry.run.suite.fingerprint == suite.fingerprint:
            then = entry.run.reference
            if then is None or (then.simulated and not entry.measurement.simulated):
                then = reference
            pairings = [index.pair(info, entry.measurement, then) for info in suite.evals]
            found = index.compare(pairings, GateRules())
            date, build = entry.measurement.date, entry.run.build
            history.append(PastResult(date, build, found.ratio, found.verdict, found.index))
    return tuple(sorted(history, key=lambda past: past.date))


def _remarks(simulated: int, entries: Sequence[_Entry], blend: Run) -> Iterator[str]:
    if simulated:
        yield f"Left out, since there are real ones: {counted(simulated, 'simulated result')}."
    current = blend.suite.fingerprint
    others = [entry for entry in entries if entry.run.suite.fingerprint != current]
    if others:
        suites = sorted({f"{e.run.suite.name} {e.run.suite.version}" for e in others})
        yield (
            f"Runs with other tasks, sampling or judge ({listed(suites)}) count only in evals "
            "where those are the same."
        )
    absent = {e.measurement.name for e in entries if not e.is_reference}
    if absent := absent - {endpoint.name for endpoint in blend.endpoints}:
        yield f"No result of the current suite: {listed(sorted(absent))}."
    # A saved reference keeps its date to the second.
    references = {
        entry.measurement.date.replace(microsecond=0)
        for entry in entries
        if entry.is_reference and entry.run.suite.fingerprint == current
    }
    if len(references) > 1:
        yield (
            "The reference was measured more than once. The table compares every endpoint with "
            "the latest, and the history compares each result with its own run's."
        )
