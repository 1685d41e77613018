"""Where a value stands in a file, and the words that error messages share."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_eai.records.errors import UsageError

Keys = tuple[str | int, ...]

_MOST_LISTED = 20
# Controls, line separators and the marks that reorder text. Not the joiner inside an emoji.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Place:
    file: Path | str  # or the option that gave the value
    lines: Mapping[Keys, int] | None = None
    keys: Keys = ()

    def __truediv__(self, key: str | int) -> "Place":
        return replace(self, keys=(*self.keys, key))

    @classmethod
    def on_line(cls, file: Path | str, line: int, keys: Keys = ()) -> "Place":
        return cls(file, {(): line}, keys)

    @property
    def line(self) -> int | None:
        """Its own line or, for a key that is absent, that of the nearest entry around it."""
        lines = self.lines or {}
        outwards = (self.keys[:length] for length in range(len(self.keys), -1, -1))
        return next((lines[keys] for keys in outwards if keys in lines), None)

    def __str__(self) -> str:
        where = f"{self.file}, line {self.line}" if self.line else str(self.file)
        path = "".join(map(_step, self.keys)).removeprefix(".")
        return f"{where}: {path}" if path else where

    def error(self, cause: str) -> UsageError:
        return UsageError(f"{self}: {cause}")

    def resolve(self, path: str) -> Path:
        """A path is relative to the file that names it."""
        folder = self.file.parent if isinstance(self.file, Path) else Path()
        try:
            return (folder / Path(path).expanduser()).absolute()
        except RuntimeError:
            raise self.error(f"there is no home folder for {path!r}") from None


def _step(key: str | int) -> str:
    if isinstance(key, int):
        return f"[{key}]"
    # With no space after its colon, a key takes in the URL that follows, password and all.
    shown = re.sub(r"://.*", "://...", key, flags=re.DOTALL)
    return f".{shown}" if is_one_line(shown) else f".{shown!r}"


def is_one_line(text: str) -> bool:
    return bool(text) and not _CONTROL.search(text)


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest valid word, or else lists them."""
    names = list(known)
    if match := nearest(word, names):
        return f"Did you mean {match!r}?"
    if not names:
        return "There are none."
    more = ", ..." if len(names) > _MOST_LISTED else "."
    return f"Choose from: {', '.join(map(repr, names[:_MOST_LISTED]))}{more}"
