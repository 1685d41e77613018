"""The line that says whether to ship, and the command to run after it."""

import shlex
from collections.abc import Sequence

from pytest_eai.config.targets import URL_ENDPOINT
from pytest_eai.records.summary import Decision, EndpointSummary, Gate, Summary
from pytest_eai.records.words import counted, listed
from pytest_eai.report import details, faults, numbers, wording

NAMES_SHOWN = 4

Row = tuple[Summary, EndpointSummary]


def decision_of(summaries: Sequence[Summary]) -> Decision:
    """For one model or a fleet, by the rule of the exit status: every model needs a gated endpoint,
    and every gated endpoint has to pass."""
    decision = _by_gates(summaries)
    if left_out := sum(summary.probes_left_out for summary in summaries):
        words = f"This run was narrowed, and left out {counted(left_out, 'probe')}."
        return Decision(decision.outcome, f"{decision.text} {words}")
    return decision


def _by_gates(summaries: Sequence[Summary]) -> Decision:
    if overruled := next(filter(None, (summary.overruled for summary in summaries)), None):
        return overruled
    if all(summary.leaderboard for summary in summaries):
        return Decision(None, " ".join(_leaders(s, len(summaries) > 1) for s in summaries))
    if not any(summary.endpoints for summary in summaries):
        return Decision(None, "Only the reference was measured.")
    failed, undecided, passed = (_gated(summaries, gate) for gate in ("fail", "undecided", "pass"))
    ungated = [s.model for s in summaries if all(e.gate == "off" for e in s.endpoints)]

    def names(rows: Sequence[Row]) -> str:
        return _some([name_of(summaries, *row) for row in rows])

    def they(rows: Sequence[Row], one: str, several: str) -> list[str]:
        """Names every one of them, since each blocks the deploy."""
        every = [_introduced(summaries, row) for row in rows]
        return [f"{listed(every)} {one if len(rows) == 1 else several}."] if rows else []

    def first(rows: Sequence[Row], several: str, predicate: str) -> list[str]:
        return [*(they(rows, "", several) if rows[1:] else ()), *they(rows[:1], predicate, "")]

    others = [f"{names(passed)} {'pass' if passed[1:] else 'passes'}."] if passed else []
    if failed:
        said = first(failed, "fail", faults.why_it_fails(*failed[0]))
        said += they(undecided, "is undecided", "are undecided")
        return Decision("fail", " ".join(said + others))
    if undecided or ungated:
        said = (
            first(undecided, "are undecided", faults.what_is_missing(*undecided[0]))
            if undecided
            else [f"No endpoint of {listed(ungated)} is gated, so nothing decides for it."]
        )
        return Decision("undecided", " ".join(said + others))
    they_pass = "pass" if passed[1:] else f"passes{_with_what(passed[0][1])}"
    said = [f"{_some([_introduced(summaries, row, in_full=True) for row in passed])} {they_pass}."]
    faulty = [row for row in _gated(summaries, "off") if wording.falls_short(*row)]
    for how in dict.fromkeys(_how_it_falls_short(*row) for row in faulty):
        alike = [row for row in faulty if _how_it_falls_short(*row) == how]
        said.append(f"{names(alike)} {'are' if alike[1:] else 'is'} {how}, but not gated.")
    for words in dict.fromkeys(filter(None, (_of_drift(each) for _, each in passed))):
        where = f" at {names([row for row in passed if _of_drift(row[1]) == words])}"
        said.append(words.format(where=where if len(passed) > 1 else ""))
    return Decision("pass", " ".join(said))


def _how_it_falls_short(summary: Summary, endpoint: EndpointSummary) -> str:
    failed = [stage.name for stage in endpoint.stages if stage.outcome == "fail"]
    if "distances" not in summary.outline.sections and failed != ["drift"]:
        return "falling short"
    is_worse = wording.is_worse(endpoint.drift)
    return "worse at predicting fixed texts" if is_worse else "different from the reference"


def _of_drift(endpoint: EndpointSummary) -> str | None:
    """Says what a pass of the gate leaves open."""
    outcome = next((each.outcome for each in endpoint.stages if each.name == "drift"), None)
    drift = endpoint.drift
    if outcome is None:
        return None
    if outcome == "pass":
        differs = drift and drift.differs
        return "The numerics differ{where}, but by no more than is allowed." if differs else None
    if drift and drift.evidence:
        return "Drift was not ruled out{where}."
    if drift and drift.loss:
        return "Drift was not tested{where}. Only its prediction of fixed texts was compared."
    return "Drift was not tested{where}."


def line(decision: Decision) -> str:
    word = f"{wording.GATES[decision.outcome]}: " if decision.outcome else ""
    return word + decision.text


def name_of(summaries: Sequence[Summary], summary: Summary, endpoint: EndpointSummary) -> str:
    return f"{summary.model}/{endpoint.name}" if len(summaries) > 1 else endpoint.name


def _introduced(summaries: Sequence[Summary], row: Row, *, in_full: bool = False) -> str:
    """Adds the host and the build to a name, where it was not chosen by the user or `in_full`."""
    name, endpoint = name_of(summaries, *row), row[1]
    facts = list(filter(None, [endpoint.host, endpoint.build and f"build {endpoint.build}"]))
    is_needed = facts and (in_full or endpoint.name == URL_ENDPOINT)
    return f"{name} ({', '.join(facts)})" if is_needed else name


def by_gravity(summaries: Sequence[Summary]) -> list[Row]:
    """Lists the endpoints of all models, the gravest first."""
    rows = [(summary, endpoint) for summary in summaries for endpoint in summary.endpoints]
    return sorted(rows, key=lambda row: wording.gravity(*row))


def in_need_of_a_look(summaries: Sequence[Summary]) -> list[Row]:
    return [row for row in by_gravity(summaries) if wording.needs_a_look(*row)]


def next_command(summaries: Sequence[Summary], again: Sequence[str] = ()) -> str | None:
    """`again` is the command that made the run, if it is known and may be shown."""
    for summary, endpoint in in_need_of_a_look(summaries)[:1]:
        if endpoint.gate == "undecided" and endpoint.repeats_needed:
            return once_more(again, f"--eai-repeats={max(endpoint.repeats_needed.values())}")
        if endpoint.gate == "undecided" and summary.reference is None and not endpoint.stopped:
            return once_more(again, "--eai-reference=URL")
        for finding in details.findings(summary, endpoint):
            if finding.attempts:
                return wording.command(summary, "show", finding.attempts[0])
        if summary.run_id is not None:
            return wording.command(summary, "show", str(summary.run_id))
        return next((p.curl for p in details.missed_probes(endpoint) if p.curl), None)
    stored = (wording.command(s, "show", str(s.run_id)) for s in summaries if s.run_id is not None)
    return next(stored, None)


def once_more(again: Sequence[str], *options: str) -> str:
    if not again:
        return f"the same command, with {' '.join(options)}"
    names = {option.partition("=")[0] for option in options}
    return shlex.join([*(word for word in again if word.partition("=")[0] not in names), *options])


def _gated(summaries: Sequence[Summary], gate: Gate) -> list[Row]:
    return [row for row in by_gravity(summaries) if row[1].gate == gate]


def _some(names: Sequence[str]) -> str:
    if len(names) <= NAMES_SHOWN + 1:
        return listed(names)
    return listed([*names[:NAMES_SHOWN], f"{len(names) - NAMES_SHOWN} more"])


def _with_what(endpoint: EndpointSummary) -> str:
    if endpoint.ratio:
        ratio = endpoint.ratio
        at = f"at {numbers.percent(ratio.value)} of the reference ({numbers.interval(ratio)})"
        return f", {at}{faults.difference(endpoint)}"
    if endpoint.evals:  # with no ratio, only floors can have passed it
        return ". Its scores are clearly over the suite's floors"
    if endpoint.probes:
        return f": {wording.probe_tally(endpoint)}"
    if endpoint.drift is None:
        return ""
    if endpoint.drift.limit is None:
        return ", with no limit on its drift"
    return ". Its drift from the reference is under the limit"


def _leaders(board: Summary, with_model: bool) -> str:
    model = f"{board.model}: " if with_model else ""
    ranked = [endpoint for endpoint in wording.ranked(board) if endpoint.rank]
    if not ranked:
        return f"{model}No endpoint has a whole result."
    top = ranked[0]
    figure = f"{board.outline.score_name} {numbers.score(top.index)}"
    level = top.rank.level_with if top.rank else ()
    said = f"{model}{top.name} leads, with {figure}"
    said += f", within noise of {_some(level)}." if level else "."
    if dropped := [endpoint.name for endpoint in ranked if wording.drop(endpoint)]:
        said += f" Dropped since the run before: {_some(dropped)}."
    if stale := [each.name for each in wording.everyone(board) if each.passed_over]:
        said += f" A newer run could not be used for {_some(stale)}."
    return said
