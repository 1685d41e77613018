"""Draws the report that ends a run: the tables, each endpoint's details, and last the decision."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.text import Text

from pytest_eai.records.summary import Figure, Summary
from pytest_eai.records.trend import Trend
from pytest_eai.report import decision, numbers
from pytest_eai.report.charts import Axis, Chart
from pytest_eai.report.details import Detail
from pytest_eai.report.screen import GUTTER, WIDTH, Column, Screen, table_width
from pytest_eai.report.sections import Card, Cell, Report, Sections, Table, cell
from pytest_eai.report.trend import changes, latest, trend_table

LABEL_WIDTH = len("sensitivity")
NAME_WIDTH = 22
PLOT_WIDTHS = (21, 41)  # the least and the most
LABEL_ROOM = 7  # columns from one of the plot's labels to the next
ATTEMPTS_SHOWN = 2  # of a note's; the other reports have all
ONE_SCREEN = 38  # lines, beside pytest's own and the decision
STYLES = {"pass": "bold green", "fail": "bold red", "undecided": "bold yellow", "": ""}
STYLES |= {"within": "green", "below": "red", "none": "dim"}
STYLES |= dict.fromkeys(("above", "unsettled", "warning"), "yellow")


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
    """Draws the report in 100 columns, in characters that `encoding` (default: stdout's) can hold.
    Unless it is `whole`, it has what needs a look, in as many words as one screen has room for."""
    report = Report(summaries)
    for room in [None] if whole else _ROOMS:
        screen = Screen(color=color, encoding=encoding)
        for model in report.models:
            if room is None or not report.fleet:
                _model(screen, model, room)
            elif any(card.needs_a_look for card in model.endpoints):
                screen.say(model.headline, "bold")
                _in_short(screen, model, room)
            if model is not report.models[-1] or report.fleet:
                screen.blank()
        if report.fleet:
            screen.say(report.fleet.title, "bold")
            draw_table(screen, report.fleet)
            screen.say(report.fleet.lead)
        screen.say(report.spent)
        if str(screen).count("\n") <= ONE_SCREEN:
            break
    return str(screen)


def terminal_ending(summaries: Sequence[Summary], command: str | None, *, color: bool) -> str:
    screen, decided = Screen(color=color), decision.decision_of(summaries)
    screen.say(decision.line(decided), STYLES[decided.outcome] if decided.outcome else "bold")
    if command:
        screen.unwrapped(f"Next: {command}")
    return str(screen)


def terminal_trends(trends: Sequence[Trend], *, color: bool) -> str:
    screen = Screen(color=color)
    for trend in trends:
        table = trend_table(trend, with_findings=False)  # they need lines of their own here
        screen.say(table.title, "bold")
        draw_table(screen, table)
        screen.blank()
        for step in trend.steps:
            if said := changes(step):
                screen.entry(f"run {step.run}", said, LABEL_WIDTH)
        if standing := ", ".join(trend.steps[-1].findings):
            screen.entry("now", standing, LABEL_WIDTH)
        screen.blank()
    screen.say(latest(trends), "bold")
    return str(screen)


def _model(screen: Screen, model: Sections, room: _Room | None) -> None:
    screen.say(model.headline, "bold")
    draw_table(screen, model.stages)
    if model.chart:
        if model.has_places:
            draw_table(screen, model.ranking)
        else:
            _ranking(screen, model.ranking, model.chart)
        if room is None or room.has_evals:
            _evals(screen, model.eval_charts)
            screen.say(model.legend, "dim")
    draw_table(screen, model.drift)
    if room is None or model.summary.leaderboard:
        draw_table(screen, model.speed)
    if room is None:
        for card in model.ranked:
            _in_full(screen, card)
    else:
        _in_short(screen, model, room)
    screen.blank()
    for remark in model.remarks if room is None else [" ".join(model.remarks)]:
        screen.say(remark)


def _heading(screen: Screen, card: Card) -> None:
    gate = [screen.text(f"{card.gate.text},", STYLES[card.gate.tone])] if card.is_gated else []
    screen.paragraph(screen.text(f"{card.name}:", "bold"), *gate, screen.text(card.standing))


def _in_full(screen: Screen, card: Card) -> None:
    screen.blank()
    _heading(screen, card)
    for probe in card.probes:
        parts = screen.text(probe.name, "bold"), screen.text(probe.detail)
        status = screen.text(probe.status, STYLES[cell(probe.status).tone])
        screen.labelled(status, Text(": ").join(filter(None, parts)), LABEL_WIDTH)
    _details(screen, card, card.findings, ATTEMPTS_SHOWN)
    for label, text, *_ in card.circumstances:
        screen.labelled(screen.text(label, "dim"), screen.text(text, "dim"), LABEL_WIDTH)
    for name, curl in card.to_reproduce.items():
        screen.blank()
        screen.say(f"To reproduce {name}:")
        screen.unwrapped(curl)


def _in_short(screen: Screen, model: Sections, room: _Room) -> None:
    screen.blank()
    notes = room.gravest
    for card in model.gravest_first:
        if (said := list(card.in_short(notes))) or card.is_always_named:
            _heading(screen, card)
        _details(screen, card, said, attempts=min(notes, 1))
        notes = room.others


def _details(screen: Screen, card: Card, details: Iterable[Detail], attempts: int) -> None:
    for detail in (each for each in details if each.text):
        label, body = screen.text(detail.label, "cyan"), screen.text(detail.text)
        if detail.note:
            label = screen.text("note", "yellow")
            body = Text(" ").join([screen.text(f"{detail.label}:", "bold"), body])
        screen.labelled(label, body, LABEL_WIDTH)
        for attempt in detail.attempts[:attempts]:
            screen.labelled(Text(), screen.text(card.command("show", attempt), "dim"), LABEL_WIDTH)


def _column(screen: Screen, heading: Cell, *cells: Cell, widest: int = 2 * NAME_WIDTH) -> Column:
    shown = [screen.text(each.brief or each.text, STYLES[each.tone]) for each in cells]
    return Column(screen.text(heading.text, "bold"), shown, widest=widest)


def _figures(screen: Screen, heading: Cell, *cells: Cell) -> Column:
    """Lines figures up on the end of their values, whatever follows."""
    lengths = [len(each.text.partition(" ")[0]) for each in cells]
    shown = [
        screen.drawing(" " * (max(lengths) - length) + each.text, STYLES[each.tone])
        for length, each in zip(lengths, cells, strict=True)
    ]
    return Column(screen.text(heading.text, "bold"), shown, widest=NAME_WIDTH)


def draw_table(screen: Screen, table: Table) -> None:
    if table:
        screen.blank()
        screen.table([_column(screen, *c) for c in zip(table.headings, *table.rows, strict=True)])


def _ranking(screen: Screen, table: Table, chart: Chart) -> None:
    names, *rest = zip(table.headings, *table.rows, strict=True)
    left = [_column(screen, *names, widest=NAME_WIDTH), *(_figures(screen, *c) for c in rest[:2])]
    right = [_column(screen, *cells, widest=NAME_WIDTH) for cells in rest[2:]]
    if chart.relative and any(row.figure for row in chart.rows):
        width = min(PLOT_WIDTHS[1], max(PLOT_WIDTHS[0], WIDTH - table_width(left + right) - GUTTER))
        axis = Axis.around((row.figure for row in chart.rows), most_steps=12)
        bars = [screen.drawing(_bar(axis, width, r.figure), STYLES[r.tone]) for r in chart.rows]
        left.append(Column(screen.drawing(_ruler(axis, width), "dim"), bars))
    screen.blank()
    screen.table(left + right)


def _evals(screen: Screen, charts: Sequence[Chart]) -> None:
    """Draws the evals side by side while they fit, and then in further tables."""
    bands: list[list[Column]] = []
    for rows, _, relative, title, _ in charts:
        columns = [_figures(screen, Cell(title), *(Cell(row.score) for row in rows))]
        if relative:
            columns.append(
                _figures(screen, Cell("of ref."), *(Cell(r.ratio, r.tone) for r in rows))
            )
        if not bands or table_width(bands[-1] + columns) > WIDTH:
            names = (Cell(row.name) for row in rows)
            bands.append([_column(screen, Cell("endpoint"), *names, widest=NAME_WIDTH)])
        bands[-1] += columns
    for band in bands:
        screen.blank()
        screen.table(band)


def _place(axis: Axis, width: int, value: float) -> int:
    """Finds the column of a value. Only 100% falls on the line, or it could belie the verdict."""
    line, at = (round(axis.position(v) * (width - 1)) for v in (1.0, value))
    if at == line and value != 1.0:
        return min(width - 1, line + 1) if value > 1 else line - 1
    return at


def _bar(axis: Axis, width: int, figure: Figure | None) -> str:
    cells = [" "] * width
    if figure is not None:
        low, high = _place(axis, width, figure.low), _place(axis, width, figure.high)
        cells[low : high + 1] = "─" * (high + 1 - low)
        cells[low] = "├" if axis.holds(figure.low) else "<"
        cells[high] = "┤" if axis.holds(figure.high) else ">"
    cells[_place(axis, width, 1.0)] = "│"
    if figure is not None:
        cells[_place(axis, width, figure.value)] = "●"
    return "".join(cells).rstrip()


def _ruler(axis: Axis, width: int) -> str:
    """Labels 100%, and every so many ticks to each side of it."""
    stride = math.ceil(LABEL_ROOM * (len(axis.ticks) - 1) / (width - 1))
    cells = [" "] * width
    for tick in axis.ticks[axis.ticks.index(1.0) % stride :: stride]:
        label = numbers.round_percent(tick)
        start = max(0, _place(axis, width, tick) - 1)
        if start + len(label) <= width or tick == 1.0:
            start = min(start, width - len(label))
            cells[start : start + len(label)] = label
    return "".join(cells)
