"""The report that ends a run: the tables, each endpoint's details, and last the decision."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from pytest_eai.records.summary import EndpointSummary, Summary
from pytest_eai.report import decision, details, faults, tables, wording
from pytest_eai.report.details import Detail
from pytest_eai.report.screen import GATE_STYLES, Screen
from pytest_eai.report.terminal_tables import CELL_STYLES, Tables, plain_table

LABEL_WIDTH = len("sensitivity")
ATTEMPTS_SHOWN = 2  # of a note's; the other reports have all
ONE_SCREEN = 38  # lines, beside pytest's own and the decision


class _Room(NamedTuple):
    """How many notes are given in full. The others are only named."""

    gravest: int  # of the endpoint that most needs a look
    others: int
    has_evals: bool = True


# The first that fits is taken.
_ROOMS = (_Room(99, 99), _Room(3, 1), _Room(2, 0), _Room(1, 0), _Room(1, 0, has_evals=False))


def terminal_report(
    summaries: Sequence[Summary], *, color: bool, whole: bool = True, encoding: str | None = None
) -> str:
    """At most 100 columns wide, in characters that `encoding` (default: stdout's) can hold. Unless
    it is `whole`, it has what needs a look, in as many words as one screen has room for."""
    for room in [None] if whole else _ROOMS:
        screen = Screen(color=color, encoding=encoding)
        for summary in summaries:
            if room is None or len(summaries) == 1 or summary.leaderboard:
                _report(screen, summary, room)
            elif any(wording.needs_a_look(summary, each) for each in summary.endpoints):
                screen.paragraph(screen.text(wording.headline(summary), "bold"))
                _in_short(screen, summary, room)
            screen.blank()
        if len(summaries) > 1 and not summaries[0].leaderboard:
            _fleet(screen, summaries)
        if str(screen).count("\n") <= ONE_SCREEN:
            break
    return str(screen)


def terminal_ending(
    summaries: Sequence[Summary], command: str | None, *, color: bool, encoding: str | None = None
) -> str:
    screen, decided = Screen(color=color, encoding=encoding), decision.decision_of(summaries)
    style = GATE_STYLES[decided.outcome] if decided.outcome else "bold"
    screen.paragraph(screen.text(decision.line(decided), style))
    if command:
        screen.unwrapped(f"Next: {command}")
    return str(screen)


def _report(screen: Screen, summary: Summary, room: _Room | None) -> None:
    screen.paragraph(screen.text(wording.headline(summary), "bold"))
    drawn = Tables(screen, summary)
    plain_table(screen, tables.stages(summary))
    if wording.shows_scores(summary):
        drawn.ranking()
        if room is None or room.has_evals:
            drawn.evals()
            screen.paragraph(screen.text(wording.legend(summary), "dim"))
    if "distances" in summary.outline.sections and summary.endpoints:
        drawn.drift()
    if room is None or summary.leaderboard:
        plain_table(screen, tables.speed(summary))
    if room is None:
        for endpoint in wording.everyone(summary):
            _in_full(screen, summary, endpoint)
    else:
        _in_short(screen, summary, room)
    screen.blank()
    remarks = wording.run_remarks(summary)
    for remark in remarks if room is None else [" ".join(remarks)] if remarks else ():
        screen.paragraph(screen.text(remark))


def _fleet(screen: Screen, summaries: Sequence[Summary]) -> None:
    screen.paragraph(screen.text(wording.fleet_tally(summaries), "bold"))
    plain_table(screen, tables.gates(summaries))
    if any(summary.simulated for summary in summaries):
        screen.paragraph(screen.text(wording.SIMULATED))


def _heading(screen: Screen, summary: Summary, endpoint: EndpointSummary) -> None:
    heading = [screen.text(f"{endpoint.name}:", "bold")]
    if endpoint.gate != "off":
        heading.append(screen.text(f"{wording.GATES[endpoint.gate]},", GATE_STYLES[endpoint.gate]))
    screen.paragraph(*heading, screen.text(wording.standing(summary, endpoint)))


def _in_full(screen: Screen, summary: Summary, endpoint: EndpointSummary) -> None:
    screen.blank()
    _heading(screen, summary, endpoint)
    for probe in endpoint.probes:
        parts = screen.text(probe.name, "bold"), screen.text(probe.detail)
        status = screen.text(probe.status, CELL_STYLES[probe.status])
        screen.labelled([(status, Text(": ").join(filter(None, parts)))], LABEL_WIDTH)
    for detail in details.findings(summary, endpoint):
        screen.labelled(_lines(screen, detail, ATTEMPTS_SHOWN), LABEL_WIDTH)
    for detail in details.circumstances(summary, endpoint):
        line = screen.text(detail.label, "dim"), screen.text(detail.text, "dim")
        screen.labelled([line], LABEL_WIDTH)
    for probe in details.missed_probes(endpoint):
        if probe.curl:
            screen.blank()
            screen.paragraph(screen.text(f"To reproduce {probe.name}:"))
            screen.unwrapped(probe.curl)


def _in_short(screen: Screen, summary: Summary, room: _Room) -> None:
    screen.blank()
    notes = room.gravest
    for endpoint in filter(None, (*wording.gravest_first(summary), summary.reference)):
        said = list(_gist(summary, endpoint, notes))
        if said or (endpoint.probes and not endpoint.stages and endpoint is not summary.reference):
            _heading(screen, summary, endpoint)
        for detail in said:
            screen.labelled(_lines(screen, detail, min(notes, 1)), LABEL_WIDTH)
        notes = room.others


def _gist(summary: Summary, endpoint: EndpointSummary, room: int) -> Iterator[Detail]:
    """The reference's own findings of the scan are told where they excuse an endpoint's."""
    yield from details.why(summary, endpoint)
    yield from details.unexplained_probes(endpoint)[: max(1, room)]
    is_told = endpoint is summary.reference and bool(summary.endpoints)
    found = [d for d in details.evidence(summary, endpoint) if d.note]
    found = [d for d in found if not (is_told and d.note and d.note.status)]
    yield from found[:room]
    rest: dict[str, str] = {}
    for each in found[room:]:
        if each.note and each.label not in (told.label for told in found[:room]):
            rest.setdefault(each.label, faults.in_brief(each.note))
    if rest:
        yield Detail("also" if room else "notes", "; ".join(rest.values()))
    if room > 1 and not (is_told and endpoint.probes):
        yield from details.remarks(endpoint)
    if endpoint.gate == "pass" and (sensitivity := details.sensitivity(endpoint)):
        yield Detail("sensitivity", sensitivity)


def _lines(screen: Screen, detail: Detail, attempts: int) -> Iterator[tuple[Text, Text]]:
    if detail.note:
        parts = screen.text(f"{detail.label}:", "bold"), screen.text(detail.text)
        yield screen.text("note", "yellow"), Text(" ").join(parts)
    else:
        yield screen.text(detail.label, "cyan"), screen.text(detail.text)
    if examples := detail.attempts[:attempts]:
        yield Text(), screen.text(f"eai show: {', '.join(examples)}", "dim")
