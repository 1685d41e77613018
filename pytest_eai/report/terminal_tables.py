"""The terminal's tables: the ranking with its intervals, the evals, and a drift run's."""

import math
from collections.abc import Sequence

from rich.text import Text

from pytest_eai.records.summary import EndpointSummary, Figure, Summary
from pytest_eai.report import numbers, tables, wording
from pytest_eai.report.axis import Axis
from pytest_eai.report.screen import GATE_STYLES, GUTTER, WIDTH, Column, Screen, table_width

NAME_WIDTH = 22
PLOT_WIDTHS = (21, 41)  # the least and the most
LABEL_ROOM = 7  # columns from one of the plot's labels to the next
VERDICT_STYLES = {
    "within": "green",
    "below": "red",
    "above": "yellow",
    "none": "dim",
    "unsettled": "yellow",
}
_TONE_STYLES = dict[str, str](GATE_STYLES.items()) | {"warning": "yellow", "none": "dim"}
CELL_STYLES = {word: _TONE_STYLES[tone] for word, tone in tables.TONES.items()}


def plain_table(screen: Screen, table: tables.Table) -> None:
    """Nothing if it has no rows."""
    if table.rows:
        screen.blank()
        columns = zip(table.headings, zip(*table.rows, strict=True), strict=True)
        screen.table(
            [
                Column(
                    screen.text(heading, "bold"),
                    [screen.text(cell, CELL_STYLES.get(cell, "")) for cell in cells],
                    widest=2 * NAME_WIDTH,
                )
                for heading, cells in columns
            ]
        )


class Tables:
    def __init__(self, screen: Screen, summary: Summary) -> None:
        self._screen = screen
        self._summary = summary

    def ranking(self) -> None:
        summary = self._summary
        if summary.leaderboard and summary.reference is None:
            plain_table(self._screen, tables.places(summary))
            return
        self._screen.blank()
        rows = wording.scored(summary)
        left = [
            self._names(rows),
            self._figures(summary.outline.score_name, [numbers.score(r.index) for r in rows]),
        ]
        if not summary.endpoints:
            self._screen.table(left)
            return
        ratios = ["" if row is summary.reference else numbers.ratio(row.ratio) for row in rows]
        left.append(self._figures("of reference", ratios))
        right = [
            self._column("verdict", [self._verdict(row) for row in rows]),
            self._dates(rows) if summary.leaderboard else self._gates(rows),
        ]
        room = WIDTH - table_width(left + right) - GUTTER
        plot = [self._plot(rows, room)] if any(row.ratio for row in summary.endpoints) else []
        self._screen.table(left + plot + right)

    def evals(self) -> None:
        """Side by side while they fit, and then in further tables."""
        rows = wording.scored(self._summary)
        names = self._names(rows)
        bands: list[list[Column]] = []
        for info in self._summary.suite.evals:
            columns = self._eval_columns(info.name, rows)
            if not bands or table_width(bands[-1] + columns) > WIDTH:
                bands.append([names])
            bands[-1] += columns
        for band in bands:
            self._screen.blank()
            self._screen.table(band)

    def drift(self) -> None:
        plain_table(self._screen, tables.drift(self._summary))

    def _column(self, heading: str, cells: Sequence[Text], widest: int = WIDTH) -> Column:
        return Column(self._screen.text(heading, "bold"), cells, widest=widest)

    def _names(self, rows: Sequence[EndpointSummary]) -> Column:
        return self._column("endpoint", [self._screen.text(row.name) for row in rows], NAME_WIDTH)

    def _figures(self, heading: str, figures: Sequence[str], styles: Sequence[str] = ()) -> Column:
        """Lined up on the end of their values, whatever follows."""
        values = [figure.partition(" ")[0] for figure in figures]
        widest = max(map(len, values))
        cells = [
            self._screen.drawing(" " * (widest - len(value)) + figure, style)
            for value, figure, style in zip(
                values, figures, styles or [""] * len(values), strict=True
            )
        ]
        return self._column(heading, cells, NAME_WIDTH)

    def _verdict(self, row: EndpointSummary) -> Text:
        if row is self._summary.reference:
            return Text()
        return self._screen.text(wording.tone(row), VERDICT_STYLES[wording.tone(row)])

    def _gates(self, rows: Sequence[EndpointSummary]) -> Column:
        cells = [
            Text()
            if row is self._summary.reference
            else self._screen.text(wording.GATES[row.gate], GATE_STYLES[row.gate])
            for row in rows
        ]
        return self._column("gate", cells)

    def _dates(self, rows: Sequence[EndpointSummary]) -> Column:
        dates = [
            numbers.day(row.date) + " due" * row.due + " dropped" * bool(wording.drop(row))
            for row in rows
        ]
        return self._column("date", [self._screen.text(date) for date in dates])

    def _eval_columns(self, name: str, rows: Sequence[EndpointSummary]) -> list[Column]:
        results = [row.evals.get(name) for row in rows]
        scores = self._figures(name, [wording.eval_score(row, name) for row in rows])
        if self._summary.reference is None or not self._summary.endpoints:
            return [scores]
        ratios = ["", *(wording.marked_ratio(r) if r else numbers.MISSING for r in results[1:])]
        styles = [VERDICT_STYLES[result.verdict] if result else "" for result in results]
        return [scores, self._figures("of ref.", ratios, styles)]

    def _plot(self, rows: Sequence[EndpointSummary], room: int) -> Column:
        width = min(PLOT_WIDTHS[1], max(PLOT_WIDTHS[0], room))
        axis = Axis.around((row.ratio for row in self._summary.endpoints), most_steps=12)
        cells = [
            self._screen.drawing(_bar(axis, width, None), "dim")
            if row is self._summary.reference
            else self._screen.drawing(
                _bar(axis, width, row.ratio), VERDICT_STYLES[wording.tone(row)]
            )
            for row in rows
        ]
        return Column(self._screen.drawing(_ruler(axis, width), "dim"), cells)


def _cell(axis: Axis, width: int, value: float) -> int:
    """Only 100% itself falls on the line, so that the picture cannot contradict the verdict."""
    line, cell = (round(axis.position(v) * (width - 1)) for v in (1.0, value))
    if cell == line and value != 1.0:
        return min(width - 1, line + 1) if value > 1 else line - 1
    return cell


def _bar(axis: Axis, width: int, figure: Figure | None) -> str:
    cells = [" "] * width
    if figure is not None:
        low, high = _cell(axis, width, figure.low), _cell(axis, width, figure.high)
        cells[low : high + 1] = "─" * (high + 1 - low)
        cells[low] = "├" if axis.holds(figure.low) else "<"
        cells[high] = "┤" if axis.holds(figure.high) else ">"
    cells[_cell(axis, width, 1.0)] = "│"
    if figure is not None:
        cells[_cell(axis, width, figure.value)] = "●"
    return "".join(cells).rstrip()


def _ruler(axis: Axis, width: int) -> str:
    """Labels 100%, and every so many ticks to each side of it."""
    stride = math.ceil(LABEL_ROOM * (len(axis.ticks) - 1) / (width - 1))
    cells = [" "] * width
    for tick in axis.ticks[axis.ticks.index(1.0) % stride :: stride]:
        label = numbers.round_percent(tick)
        start = max(0, _cell(axis, width, tick) - 1)
        if start + len(label) <= width or tick == 1.0:
            start = min(start, width - len(label))
            cells[start : start + len(label)] = label
    return "".join(cells)
