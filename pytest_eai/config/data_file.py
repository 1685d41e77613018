"""A user's file of tasks or requests, read one record at a time whatever its format."""

import csv
import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from pytest_eai.config.columns import Columns
from pytest_eai.config.files import CODE_FENCE, MAX_TASK_FILE_BYTES, read_lines, suffix_of
from pytest_eai.config.jsonl_file import read_objects
from pytest_eai.config.places import Place
from pytest_eai.records.errors import UsageError
from pytest_eai.records.values import JsonObject, digest

TABLES = (".csv", ".tsv")
DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", *TABLES)

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # lines


class Record(NamedTuple):
    number: int  # among the records, from 1, so that a title or an empty row changes no id
    values: JsonObject
    place: Place


class DataFile:
    def __init__(self, path: Path, fields: Mapping[str, str]) -> None:
        def is_header(cells: Sequence[str]) -> bool:
            columns = Columns(cells, fields)
            has_question = columns.candidates("question") or columns.assertions
            return len(columns.names) > 1 and columns.has_key and bool(has_question)

        self._path = path
        self.table = CsvFile(path, is_header) if suffix_of(path) in TABLES else None

    def __iter__(self) -> Iterator[Record]:
        number = 0
        for number, (values, place) in enumerate(self.table or read_objects(self._path), start=1):
            yield Record(number, values, place)
        if not number:
            raise Place(self._path).error("the file holds no task")


def place_of(task_id: str, path: Path, fields: Mapping[str, str]) -> Place:
    """Finds a task's line for an error message, or else gives just its file."""
    with suppress(UsageError):  # a plugin's file may have any format
        for number, values, place in DataFile(path, fields):
            names = ("custom_id", *Columns(values, fields).candidates("id"))
            given = (str(values[name]) for name in names if name in values)
            if task_id in (f"request-{number}", f"task-{number}", *given):
                return place
    return Place(path)


def sampled(records: Iterable[Record], size: int | None, seed: int) -> list[Record]:
    """In the file's order. No more than `size` records are in memory at a time."""
    if size is None:
        return list(records)
    chosen = heapq.nsmallest(size, records, key=lambda record: digest([seed, record.number]))
    return sorted(chosen, key=lambda record: record.number)


class CsvFile:
    def __init__(self, path: Path, is_header: Callable[[Sequence[str]], bool]) -> None:
        """With no row that `is_header`, the widest is taken, for an error to name its columns."""
        self._path = path
        rows = [
            (number, separator, _cells(line, separator))
            for number, line in enumerate(islice(read_lines(path), _HEADER_WITHIN), start=1)
            for separator in _SEPARATORS
        ]
        widest = max(rows, key=lambda row: sum(map(bool, row[2])))
        found = next((row for row in rows if is_header(row[2])), widest)
        self._header_line, self.separator, self._names = found

    def __iter__(self) -> Iterator[tuple[JsonObject, Place]]:
        names = self._names
        if twice := [name for name in names if name and names.count(name) > 1]:
            place = Place.on_line(self._path, self._header_line)
            raise place.error(f"the column {twice[0]!r} is given twice")
        width = max((n for n, name in enumerate(names, start=1) if name), default=0)
        for cells, place in self._rows():
            if not any(cells) or cells == names:  # files that were joined repeat their header
                continue
            if cells[0].startswith("```") and not any(cells[1:]):
                raise place.error(CODE_FENCE)
            if any(cells[width:]):
                raise place.error(
                    "this row has more cells than the header. "
                    f"Put a cell that holds {self.separator!r} in double quotes"
                )
            yield (
                {name: cell for name, cell in zip_longest(names, cells, fillvalue="") if name},
                place,
            )

    def _rows(self) -> Iterator[tuple[list[str], Place]]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_TASK_FILE_BYTES))
        lines = islice(read_lines(self._path), self._header_line, None)
        ended = False

        def until_the_end() -> Iterator[str]:
            nonlocal ended
            yield from lines
            ended = True

        reader = csv.reader(until_the_end(), delimiter=self.separator, skipinitialspace=True)
        begins = self._header_line + 1
        for cells in reader:
            place = Place.on_line(self._path, begins)
            # The reader's strict mode would also refuse a space after a closing quote.
            if ended:
                raise place.error('a cell opens with a " that nothing closes')
            yield [cell.strip() for cell in cells], place
            begins = self._header_line + reader.line_num + 1


def _cells(line: str, separator: str) -> list[str]:
    # A header is short, and a row may be over the reader's limit.
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]
