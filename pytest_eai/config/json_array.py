"""Cuts a JSON file into the texts of its array's items, without holding the whole file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_eai.config.files import read_lines
from pytest_eai.config.limits import TOO_DEEP
from pytest_eai.config.places import Place

_PIECE_CHARS = 2**16
_LONGEST_TOKEN = 16  # an error so near the end of what was read may be only a cut `false`


def json_items(path: Path) -> Iterator[tuple[str, Place]]:
    """Values that follow one another with no array around them are items too."""
    reader = _Reader(path)
    if not reader.takes("["):
        while reader.has_more():
            yield reader.value()
        return
    if not reader.takes("]"):
        yield reader.value()
        while reader.takes(","):
            yield reader.value()
        if not reader.takes("]"):
            raise reader.place().error("not valid JSON: a comma or the array's ] is missing")
    if reader.has_more():
        raise reader.place().error("not valid JSON: something follows the array")


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._pieces = read_lines(path, _PIECE_CHARS)
        self._text = ""  # read, and not yet taken
        self._line = 1

    def place(self, ahead: int = 0) -> Place:
        return Place.on_line(self._path, self._line + self._text.count("\n", 0, ahead))

    def has_more(self) -> bool:
        while True:
            self._take(len(self._text) - len(self._text.lstrip()))
            if self._text or not self._read_on():
                return bool(self._text)

    def takes(self, mark: str) -> bool:
        return self.has_more() and self._text.startswith(mark) and bool(self._take(1))

    def value(self) -> tuple[str, Place]:
        self.has_more()
        place = self.place()
        while True:
            try:
                return self._take(json.JSONDecoder().raw_decode(self._text)[1]), place
            except json.JSONDecodeError as error:
                near_the_end = error.pos > len(self._text) - _LONGEST_TOKEN
                if not ((near_the_end or "Unterminated" in error.msg) and self._read_on()):
                    words = re.sub("( starting)? at$", "", error.msg)
                    raise self.place(error.pos).error(f"not valid JSON: {words}") from None
            except RecursionError:
                raise place.error(TOO_DEEP) from None
            except ValueError as error:
                raise place.error(str(error)) from None

    def _take(self, count: int) -> str:
        taken, self._text = self._text[:count], self._text[count:]
        self._line += taken.count("\n")
        return taken

    def _read_on(self) -> bool:
        """At least doubles the text, so that a long item is not parsed again for every line."""
        pieces, wanted = [], max(len(self._text), _PIECE_CHARS // 16)
        for piece in self._pieces:
            pieces.append(piece)
            if (wanted := wanted - len(piece)) <= 0:
                break
        self._text += "".join(pieces)
        return bool(pieces)
