"""Ranks one model's stored runs. A row is one endpoint's latest measurement, from one run."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from functools import cached_property

from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import REFERENCE, EvalInfo, GateRules, Measurement, Run, SuiteInfo
from pytest_eai.records.summary import EndpointSummary, Figure, PastResult, Rank, Summary
from pytest_eai.records.words import counted, listed, points
from pytest_eai.scoring import index
from pytest_eai.scoring.eval_results import results_of
from pytest_eai.scoring.obstacles import Obstacle, explain, obstacles_in
from pytest_eai.stats.intervals import is_under
from pytest_eai.summary.summarize import summarize

NO_RUN = (
    "There is no run to report. Only runs of the full method on a whole suite enter a "
    "leaderboard, and only gates and scans a trend: `eai show` lists what each run is."
)
_ROLE_RANK = {"smoke": 0, "custom": 1, "index": 2}


@dataclass(frozen=True, eq=False)
class _Entry:
    """One endpoint, or the reference, in one run, as it bears on the leaderboard's suite."""

    run: Run
    measurement: Measurement
    suite: SuiteInfo  # the leaderboard's

    @property
    def is_reference(self) -> bool:
        return self.measurement is self.run.reference

    @property
    def date(self) -> datetime:
        return self.measurement.date

    @property
    def build(self) -> str | None:
        """Names the build. A run's is that of its endpoints, and not of its reference."""
        return None if self.is_reference else self.run.build

    @cached_property
    def current(self) -> Measurement:
        """Keeps of the measurement the evals that are as the leaderboard's suite has them."""
        own, suite = self.measurement, self.suite
        measured = [_version(self.run.suite, info) for info in self.run.suite.evals]
        same = {info.name for info in suite.evals if _version(suite, info) in measured}
        repeats = {name: count for name, count in own.repeats.items() if name in same}
        results = tuple(result for result in own.results if result.key.eval in same)
        return replace(own, repeats=repeats, results=results, gated=False, ruling=None)

    @cached_property
    def obstacles(self) -> list[Obstacle]:
        """Lists what keeps it from being whole. An endpoint's cache is a finding, and is shown."""
        return [
            found
            for info in self.suite.evals
            for found in obstacles_in(
                results_of(info, self.current, is_reference=self.is_reference)
            )
            if self.is_reference or found.kind != "copies"
        ]

    def has(self, obstacle: str) -> bool:
        return any(found.kind == obstacle for found in self.obstacles)

    @property
    def is_whole(self) -> bool:
        return may_enter(self.run) and not self.obstacles

    @property
    def is_under_way(self) -> bool:
        """Tells whether its run is going on or was interrupted, with no fault of the endpoint's."""
        is_open = self.has("skipped") or self.has("ungraded")
        return is_open and self.run.unfinished and not self.measurement.given_up

    def is_same_build(self, other: "_Entry") -> bool:
        """Compares what was deployed. An endpoint that never answered did not say its model."""
        ours, theirs = self.measurement, other.measurement
        is_alike = (ours.served_model, ours.api) == (theirs.served_model, theirs.api)
        return self.build == other.build and (is_alike or not (ours.settings and theirs.settings))


def may_enter(run: Run) -> bool:
    """Tells from a run's header whether its measurements can be rows, finished or not."""
    return run.method == "index" and not run.narrowed


def leaderboard(runs: Sequence[Run], *, now: datetime, max_age_days: float | None) -> Summary:
    """Makes the leaderboard. Runs that may not enter are only named, beside older results."""
    everything = [
        _Entry(run, measurement, run.suite)
        for run in runs
        for measurement in filter(None, (run.reference, *run.endpoints))
    ]
    if not any(may_enter(entry.run) for entry in everything):
        raise UsageError(NO_RUN)
    kept = _without_simulated(everything)
    current = max((entry for entry in kept if may_enter(entry.run)), key=_currency).run
    by_name = defaultdict(list)
    for entry in kept:
        by_name[entry.measurement.name].append(replace(entry, suite=current.suite))
    chosen = {name: latest for name, own in by_name.items() if (latest := _latest(own))}
    reference = chosen.pop(REFERENCE, None)

    def summed_up(entries: Sequence[_Entry], against: _Entry | None) -> Summary:
        run = Run(
            current.model,
            current.suite,
            against.current if against else None,
            tuple(entry.current for entry in entries),
            judge_price=current.judge_price,
            expects_reasoning=current.expects_reasoning,
            profile=current.profile,
        )
        return summarize(run, now)

    summary = summed_up(list(chosen.values()), reference)

    def reference_of(entry: _Entry) -> _Entry | None:
        own = (each for each in by_name[REFERENCE] if each.run is entry.run and each.is_whole)
        return next(own, reference)

    def row(found: EndpointSummary, entry: _Entry) -> EndpointSummary:
        own, against = by_name[found.name], reference_of(entry)
        remarks = list(_row_remarks(entry, against, reference))
        if not (entry.is_reference or _is_one(against, reference)):
            alone = summed_up([entry], against)
            (found,) = alone.endpoints
            remarks += [each for each in alone.remarks if each not in summary.remarks]
        past = [e for e in own if not e.is_reference and not e.has("missing")]
        past = sorted((e for e in past if e.is_whole or e is entry), key=lambda e: e.date)
        return replace(
            found,
            evals={name: replace(each, run_id=entry.run.id) for name, each in found.evals.items()},
            build=entry.build,
            # A reason beside a verdict is about the gate, and there is none here.
            reason=found.reason if found.verdict == "none" else None,
            remarks=(*found.remarks, *remarks),
            history=tuple(_past_result(each, reference_of(each)) for each in past),
            due=max_age_days is not None and (now - entry.date) / timedelta(days=1) > max_age_days,
            passed_over=_passed_over(own, entry),
        )

    rows = [row(each, chosen[each.name]) for each in summary.endpoints]
    by_ratio = all(_is_one(reference_of(entry), reference) for entry in chosen.values())
    remarks = _remarks(len(everything) - len(kept), kept, current.suite, set(chosen), by_ratio)
    return replace(
        summary,
        reference=row(summary.reference, reference) if summary.reference and reference else None,
        endpoints=with_ranks(rows, by_ratio=by_ratio),
        remarks=(*summary.remarks, *remarks),
        leaderboard=True,
        seed=None,
    )


def _without_simulated(entries: list[_Entry]) -> list[_Entry]:
    """Leaves simulated results out, unless no endpoint has a real one."""
    entering = [entry for entry in entries if may_enter(entry.run)]
    endpoints = [entry.measurement for entry in entering if not entry.is_reference]
    # An endpoint that never answered has no settings, and shows no sign of being simulated.
    has_real = any(each.settings and not each.simulated for each in endpoints)
    is_rehearsal = not has_real and any(each.simulated for each in endpoints)
    if is_rehearsal or all(entry.measurement.simulated for entry in entering):
        return entries
    return [entry for entry in entries if not entry.measurement.simulated]


def _currency(entry: _Entry) -> tuple[bool, bool, int, datetime]:
    """Orders entries so that the last has the current suite: the one last run to its end at an
    endpoint. A smoke check never displaces the Index."""
    role = _ROLE_RANK[entry.run.suite.role]
    return not entry.is_reference, not entry.has("skipped"), role, entry.date


def _version(suite: SuiteInfo, info: EvalInfo) -> object:
    """Gives what must be equal for two results of an eval to compare."""
    return info.name, info.fingerprint, suite.sampling, suite.judge if info.judged else None


def _latest(entries: Sequence[_Entry]) -> _Entry | None:
    """Chooses an endpoint's row: its latest whole measurement. An earlier build's does not stand in
    for one that was measured and fell short, since it says nothing of what is served now."""
    entries = [entry for entry in entries if may_enter(entry.run) and entry.current.repeats]
    entries.sort(key=lambda e: (not e.is_under_way, not e.has("missing"), e.date), reverse=True)
    whole = (entry for entry in entries if entry.is_whole and entry.is_same_build(entries[0]))
    return next(whole, entries[0] if entries else None)


def _is_one(reference: _Entry | None, other: _Entry | None) -> bool:
    """Tells whether two references are one measurement. A saved one has its date to the second."""
    if reference is None or other is None:
        return reference is other
    was_saved = reference.measurement.saved_in or other.measurement.saved_in
    is_as_old = reference.date.replace(microsecond=0) == other.date.replace(microsecond=0)
    return reference is other or bool(was_saved and is_as_old)


def _passed_over(entries: Sequence[_Entry], shown: _Entry) -> tuple[str, ...]:
    """Says why newer measurements of the suite are not the row: the latest that might have been,
    and the latest of a run that never could."""
    newer = [
        entry
        for entry in sorted(entries, key=lambda entry: entry.date)
        if entry.date > shown.date and not (entry.is_reference and _is_one(entry, shown))
        if entry.current.repeats or entry.run.suite.name == shown.suite.name
    ]
    return tuple(map(_why_not, {may_enter(entry.run): entry for entry in newer}.values()))


def _why_not(entry: _Entry) -> str:
    run, facts = entry.run, [f"build {entry.build}"] if entry.build else []
    if run.method != "index":
        why = f"It is a run of --eai-{run.method}, and not of the full method."
    elif run.narrowed:
        why = "It covers only a part of the suite."
    elif entry.has("missing"):
        why = f"Its tasks, sampling or judge ({run.suite.versioned_name}) are not this suite's."
    else:
        why = explain(entry.obstacles) or ""
        if not entry.is_reference and (score := _past_result(entry, None).index):
            facts.append(f"score {points(score.value)}")
    about = f" ({', '.join(facts)})" if facts else ""
    return f"Run {run.id} of {_day(entry)}{about} is newer, but could not be used. {why}"


def _past_result(entry: _Entry, reference: _Entry | None) -> PastResult:
    theirs = reference.current if reference else None
    pairings = [index.pair(info, entry.current, theirs) for info in entry.suite.evals]
    found = index.compare(pairings, GateRules())
    return PastResult(entry.date, entry.build, found.ratio, found.verdict, found.index)


def _day(entry: _Entry) -> str:
    return entry.date.astimezone(timezone.utc).date().isoformat()


def _row_remarks(entry: _Entry, against: _Entry | None, shown: _Entry | None) -> Iterator[str]:
    if len(entry.run.sittings) > 1 and entry.run.build is None and not entry.is_reference:
        yield "Its run was resumed with no --eai-build, so a deploy in between may go unnoticed."
    if against is None:
        # With no reference, reports leave out the reason of a row that has a place.
        if not (entry.has("skipped") or entry.has("missing") or entry.has("ungraded")):
            yield from filter(None, [explain(entry.obstacles)])
    elif against.run is not entry.run and not entry.is_reference:
        yield f"Its run has no whole reference, so it is compared with that of {_day(against)}."
    elif not (entry.is_reference or _is_one(against, shown)):
        yield f"It is compared with its own run's reference, of {_day(against)}."


def _remarks(
    simulated: int, entries: Sequence[_Entry], suite: SuiteInfo, rows: set[str], by_ratio: bool
) -> Iterator[str]:
    if simulated:
        yield f"Left out, since there are real ones: {counted(simulated, 'simulated result')}."
    others = [e.run.suite for e in entries if may_enter(e.run)]
    if names := {f"{s.name} {s.version}" for s in others if s.fingerprint != suite.fingerprint}:
        yield (
            f"Runs with other tasks, sampling or judge ({listed(sorted(names))}) count only in "
            "evals where those are the same."
        )
    if absent := {entry.measurement.name for entry in entries if not entry.is_reference} - rows:
        yield f"No result of the current suite: {listed(sorted(absent))}."
    if not by_ratio:
        yield (
            "The reference was measured more than once. The latest is shown, but each row keeps "
            "the ratio to its own run's, so places go by the endpoints' own scores."
        )


def with_ranks(
    rows: Sequence[EndpointSummary], *, by_ratio: bool = True
) -> tuple[EndpointSummary, ...]:
    """Ranks the rows that have an index. Ratios rank them only if all are to one reference."""
    scored = [row for row in rows if row.index]
    scored.sort(key=lambda row: row.merit if by_ratio else row.merit[::-1], reverse=True)
    ranks = {
        row.name: Rank(
            place,
            tuple(each.name for each in scored if each is not row and _are_level(row, each)),
            _drop(row.history),
        )
        for place, row in enumerate(scored, 1)
    }
    return tuple(replace(row, rank=ranks.get(row.name)) for row in rows)


def _are_level(one: EndpointSummary, other: EndpointSummary) -> bool:
    return not (_is_lower(one.index, other.index) or _is_lower(other.index, one.index))


def _drop(history: Sequence[PastResult]) -> tuple[PastResult, PastResult] | None:
    """Finds a drop between the last two results. It goes by index: a new reference is no drop."""
    whole = [past for past in history if past.index]
    if len(whole) > 1 and _is_lower(whole[-1].index, whole[-2].index):
        return whole[-2], whole[-1]
    return None


def _is_lower(one: Figure | None, other: Figure | None) -> bool:
    """Tells whether one is lower by more than the 95% interval of their difference."""
    if not (one and other) or one.half_width is None or other.half_width is None:
        return False
    return is_under(one.value + math.hypot(one.half_width, other.half_width), other.value)
