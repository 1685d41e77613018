"""The line that says whether to ship and why, and the command to run after it."""

import re
import shlex
from collections.abc import Sequence

from pytest_eai.config.targets import URL_ENDPOINT
from pytest_eai.records.faults import FAULTS, NoteCode, capitalised
from pytest_eai.records.summary import Decision, EndpointSummary, Gate, Note, Summary
from pytest_eai.records.words import counted, in_points, listed
from pytest_eai.report import details, numbers, wording

NAMES_SHOWN = 4
_SENTENCE_END = re.compile(r"(?<=[.!?]) (?=[A-Z\d])")
_UNCOUNTED: tuple[NoteCode, ...] = ("numeric-drift", "prompt-template", "hidden-sampling")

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
        said = first(failed, "fail", _why_it_fails(*failed[0]))
        said += they(undecided, "is undecided", "are undecided")
        return Decision("fail", " ".join(said + others))
    if undecided or ungated:
        said = (
            first(undecided, "are undecided", _what_is_missing(*undecided[0]))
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
        return f", {at}{_difference(endpoint)}"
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


def _in_plain_words(note: Note) -> str:
    return FAULTS[note.code].plain_words if note.code in FAULTS else first_sentence(note.text)


def in_brief(note: Note) -> str:
    aside = f"{note.code}, {note.status}" if note.status not in (None, "failed") else note.code
    return f"{_in_plain_words(note)} ({aside})"


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(" ".join(text.split()), maxsplit=1)[0].removesuffix(".")


def _why_it_fails(summary: Summary, endpoint: EndpointSummary) -> str:
    """Says why an endpoint fails, in words that follow its name in a sentence."""
    if endpoint.slowdown and endpoint.slowdown == endpoint.reason:
        return first_sentence(endpoint.slowdown).removeprefix("It ")
    if failed := [note for note in endpoint.notes if note.status == "failed"]:
        more = len({note.code for note in failed}) - 1
        others = f" (and {counted(more, 'other fault')})" if more else ""
        return f"has a fault: {_in_plain_words(failed[0])}{others}"
    if probe := next((each for each in endpoint.probes if each.status == "failed"), None):
        return f"fails the probe {probe.name}: {first_sentence(probe.detail)}"
    if endpoint.ratio and endpoint.verdict != "none":
        return _of_accuracy(endpoint, numbers.percent(endpoint.ratio.value))
    if (drift := endpoint.drift) and drift.gate == "fail" and drift.notes:
        if wording.is_worse(drift):
            return "predicts fixed texts clearly worse than the reference does"
        if drift.notes[0].code == "numeric-drift":
            return "differs from the reference in its numerics, by more than the limit"
        return f"differs from the reference: {_in_plain_words(drift.notes[0])}"
    return f"fails. {first_sentence(endpoint.reason or wording.standing(summary, endpoint))}"


def _difference(endpoint: EndpointSummary) -> str:
    """Gives the gate's difference in points, as a clause that follows its percent."""
    is_given = endpoint.stages and endpoint.difference is not None
    return f", or {in_points(endpoint.difference or 0)}" if is_given else ""


def _of_accuracy(endpoint: EndpointSummary, percent: str) -> str:
    if endpoint.verdict == "above":
        return f"is above the reference, at {percent}, which often means a broken reference"
    at = f"is at {percent} of the reference{_difference(endpoint)}"
    notes = {n.code: n for n in details.notes(endpoint) if not n.status and n.code != "user"}
    lost, explained, causes = sum(part.loss for part in endpoint.gap), 0.0, []
    for part in (each for each in endpoint.gap if each.cause in notes):
        explained += part.loss
        causes.append(_in_plain_words(notes[part.cause]))  # type: ignore[index]
        if explained > lost / 2:
            return f"{at}, mainly because {listed(causes)}"
    if endpoint.verdict == "within":
        at += ", a loss that shows task by task"
    said = f"{at}. Nothing in its replies explains the loss"
    if causes:
        points = f"{numbers.points(lost - explained)} of {numbers.points(lost)} points"
        said = f"{at}. Most of the loss is unexplained: {points}"
    # These leave no mark on single replies, so their cost cannot be counted.
    hints = (notes[code] for code in _UNCOUNTED if code in notes)
    return next((f"{said}. One lead is that {_in_plain_words(note)}" for note in hints), said)


def _what_is_missing(summary: Summary, endpoint: EndpointSummary) -> str:
    """Says why an endpoint is undecided, in words that follow its name in a sentence."""

    def opening(text: str) -> str:
        return capitalised(first_sentence(text), names=endpoint.evals)

    if endpoint.repeats_needed and endpoint.ratio:
        return (
            f"needs about {max(endpoint.repeats_needed.values())} repeats: at "
            f"{numbers.interval(endpoint.ratio)} of the reference, its interval is too wide"
        )
    if endpoint.tokens_needed and endpoint.reason:
        return f"has no decision yet. {endpoint.reason.removesuffix('.')}"
    if endpoint.stopped and (endpoint.unfinished or not endpoint.attempts):
        return f"was not measured in full. {opening(endpoint.stopped)}"
    if endpoint.unfinished and summary.reference and (why := summary.reference.stopped):
        return f"lacks a whole reference. {opening(why)}"
    if endpoint.reason:
        return f"has no decision. {opening(endpoint.reason)}"
    if probe := next((each for each in endpoint.probes if each.status == "unmeasured"), None):
        return f"gave no usable reply to the probe {probe.name}: {first_sentence(probe.detail)}"
    return "was not measured"
