"""Lays text out in 100 columns, in the characters that the terminal can show."""

import io
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pytest_eai.report.text import one_line, printable

WIDTH = 100
GUTTER = 2

# GitHub Actions and Azure Pipelines obey these in a job's log: `::error::`, `##[group]`, `##vso[`.
_RUNNER_COMMAND = re.compile(r"(?<!\S):(?=:[a-z])|#(?=#(?:vso)?\[)", re.IGNORECASE)
_ASCII = {
    "±": "+-",
    "·": "|",
    "●": "o",
    "○": "?",
    "▼": "v",
    "▲": "^",
    "─": "-",
    "├": "[",
    "┤": "]",
    "│": "|",
}


@dataclass(frozen=True)
class Column:
    heading: Text
    cells: Sequence[Text]
    justify: Literal["left", "right"] = "left"
    widest: int = WIDTH  # longer cells fold

    @property
    def width(self) -> int:
        return min(self.widest, max(cell.cell_len for cell in (self.heading, *self.cells)))


def table_width(columns: Sequence[Column]) -> int:
    return sum(column.width for column in columns) + GUTTER * (len(columns) - 1)


class Screen:
    def __init__(self, *, color: bool, encoding: str | None = None) -> None:
        self._encoding = encoding or sys.stdout.encoding or "utf-8"
        can_draw = self._encodable("".join(_ASCII)) == "".join(_ASCII)
        self._substitutes = str.maketrans({} if can_draw else _ASCII)
        self._buffer = io.StringIO()
        # Everything is stated, so that no variable or platform changes the layout.
        self._console = Console(
            file=self._buffer,
            width=WIDTH,
            height=1,
            color_system="standard" if color else None,
            force_terminal=color,
            force_jupyter=False,
            no_color=False,
            legacy_windows=False,
        )

    def text(self, words: str, style: str = "") -> Text:
        """Makes anyone's words safe to print on one line. They are never read as markup."""
        return self.drawing(_RUNNER_COMMAND.sub(r"\g<0>\\", one_line(words)), style)

    def lines(self, words: str, style: str = "") -> Text:
        """Makes anyone's words safe to print, with their spacing kept."""
        return self.drawing(_RUNNER_COMMAND.sub(r"\g<0>\\", printable(words)), style)

    def drawing(self, characters: str, style: str = "") -> Text:
        """Puts our own characters in the terminal's encoding, with their spacing kept."""
        shown = self._encodable(characters.translate(self._substitutes))
        return Text.assemble((shown, style))

    def paragraph(self, *parts: Text) -> None:
        self._console.print(Text(" ").join(parts), overflow="fold")

    def say(self, words: str, style: str = "") -> None:
        """Prints anyone's words as a paragraph, if there are any."""
        if words:
            self.paragraph(self.text(words, style))

    def blank(self) -> None:
        """Leaves an empty line, but never at the top and never two."""
        if self._buffer.getvalue()[-2:] not in ("", "\n\n"):
            self._buffer.write("\n")

    def unwrapped(self, command: str) -> None:
        self._buffer.write(self._encodable(printable(command)) + "\n")

    def table(self, columns: Sequence[Column]) -> None:
        grid = Table.grid(padding=(0, GUTTER))
        for column in columns:
            grid.add_column(justify=column.justify, overflow="fold", max_width=column.widest)
        grid.add_row(*(column.heading for column in columns))
        for row in zip(*(column.cells for column in columns), strict=True):
            grid.add_row(*row)
        self._console.print(grid)

    def labelled(self, label: Text, body: Text, label_width: int) -> None:
        """Prints an indented paragraph that hangs from its label."""
        for line in body.wrap(self._console, WIDTH - label_width - 2 * GUTTER, overflow="fold"):
            label.truncate(label_width, pad=True)
            self._console.print(Text.assemble(" " * GUTTER, label, " " * GUTTER, line))
            label = Text()

    def entry(self, label: str, words: str, label_width: int) -> None:
        """Prints anyone's words after a coloured label."""
        self.labelled(self.text(label, "cyan"), self.text(words), label_width)

    def _encodable(self, characters: str) -> str:
        return characters.encode(self._encoding, "backslashreplace").decode(self._encoding)

    def __str__(self) -> str:
        lines = self._buffer.getvalue().rstrip().split("\n")
        return "".join(f"{line.rstrip(' ')}\n" for line in lines)
