"""Numbers in a spreadsheet's answer column, which it writes the way its user's country does."""

import re
from collections.abc import Iterable

from pytest_eai.config.places import Place


def _written_with(mark: str, others: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{others} \u00a0\u202f'\u2019]\d{{3}})+"
    return re.compile(rf"([-+\u2212]?)({grouped}|\d+)(?:[{mark}](\d+))?(\s?%)?")


_NOTATIONS = {".": _written_with(".", ","), ",": _written_with(",", ".")}


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """None if the file does not tell. A comma between digits, as in 3,5, is taken for a decimal
    mark only between semicolons: elsewhere it may as well make a list."""
    marks = {marks[0] for cell in cells if len(marks := list(_readings(cell))) == 1}
    if separator == ";":
        return marks.pop() if len(marks) == 1 else None
    return None if "," in marks else "."


def with_decimal_point(cell: str, mark: str | None, place: Place) -> str:
    """A number without its grouping, and anything else as it is."""
    readings = _readings(cell)
    if mark:
        return readings.get(mark, cell)
    if len(set(readings.values())) > 1 or list(readings) == [","]:
        raise place.error(
            f"the answer {cell!r} depends on whether a comma is the decimal mark. Say which is in "
            'a suite file, with `options: {decimal_mark: ","}` or "."'
        )
    return readings.get(".", cell)


def _readings(cell: str) -> dict[str, str]:
    readings = {}
    for mark, notation in _NOTATIONS.items():
        if found := notation.fullmatch(cell):
            sign, whole, fraction, percent = found.groups("")
            digits = re.sub(r"\D", "", whole) + (f".{fraction}" if fraction else "")
            readings[mark] = sign.replace("\u2212", "-") + digits + percent.strip()
    return readings
