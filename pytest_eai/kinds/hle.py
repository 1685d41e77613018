"""Humanity's Last Exam, without its image questions. Its text must stay out of every message."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from pytest_eai.kinds.downloads import HubFile
from pytest_eai.kinds.entry import check_entry, choose
from pytest_eai.kinds.judged import JudgedKind
from pytest_eai.records.errors import UsageError
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Task

STANDARD_COUNT = 250
SOURCE = HubFile(
    dataset="hle",
    repository="cais/hle",
    revision="5a81a4c7271a2a2a312b9a690f0c2fde837e4c29",
    path="data/test-00000-of-00001.parquet",
    sha256="6d0ee0602e8aea6b159509577e884f48ecac7b8e3f6822a35f51335a446c726a",
)

_TEXT_COLUMNS = ("id", "category", "question", "answer")
# Images are most of the file. The reader for Python 3.10 always takes 1,024 rows at a time.
_FEW_ROWS = {"batch_size": 8} if sys.version_info >= (3, 11) else {}
_LAST_BYTES = b"PAR1"
_UNREADABLE = "it cannot be read as Parquet"
_SYSTEM_PROMPT = """\
Lay out your reply in three labelled parts, in this order.
Explanation: how you reached your answer
Answer: your one final answer (for a multiple-choice question, the letter of your choice)
Confidence: how sure you are of it, from 0% to 100%"""


class Hle(JudgedKind):
    name = "hle"
    confidential = True
    output_tokens = 19_000
    rules = """\
Find the final answer that the response commits to, and compare only that with the key. Its \
explanation and its stated confidence do not count.
It is correct if it means the same as the key. A numerical answer may differ from the key by a \
small margin, as from rounding. Where the key is the letter of a choice, naming that choice is \
enough.
It is incorrect if it differs from the key in any way that matters, if it is ambiguous or offers \
several answers, or if the response has no final answer."""

    def load(self, spec: EvalSpec) -> list[Task]:
        check_entry(spec)
        path = spec.datasets.get(self.name) or SOURCE.fetch()
        rows = _text_only_rows(path / SOURCE.path if path.is_dir() else path)
        categories = {id: row["category"] for id, row in rows.items()}
        return [self._task_of(rows[id]) for id in choose(spec, categories, STANDARD_COUNT)]

    def longest_prompt_tokens(self, spec: EvalSpec) -> int:
        return 16_000  # an allowance, not a count: the data is gated

    def _task_of(self, row: dict[str, str]) -> Task:
        messages = [
            {"role": "system", "content": _SYSTEM_PROMPT},
            {"role": "user", "content": row["question"]},
        ]
        return self.task(row["id"], row["category"], messages, row["question"], row["answer"])


def _text_only_rows(path: Path) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for number, row in enumerate(_read_rows(path), start=1):
        if row is None:
            continue
        for column, value in row.items():
            if not isinstance(value, str) or not value.strip():
                raise _unusable(path, f"row {number} has no text in its {column} column")
        if rows.setdefault(row["id"], row) is not row:
            raise _unusable(path, f"row {number} has the id of an earlier one")
    return rows


def _read_rows(path: Path) -> Iterator[dict[str, str] | None]:
    """Yields the text of each row, or None for a row with an image."""
    from arro3.io import read_parquet

    if not path.exists():
        raise _unusable(path, "there is no such file")
    try:
        with path.open("rb") as file:  # the reader would print a Rust panic for such a file
            file.seek(-len(_LAST_BYTES), os.SEEK_END)
            if file.read() != _LAST_BYTES:
                raise _unusable(path, _UNREADABLE)
        batches = read_parquet(path, **_FEW_ROWS)
        if missing := {*_TEXT_COLUMNS, "image"} - set(batches.schema.names):
            raise _unusable(path, f"it lacks the columns {', '.join(sorted(missing))}")
        for batch in batches:
            for n in range(batch.num_rows):
                has_image = batch["image"][n].as_py()
                yield None if has_image else {c: batch[c][n].as_py() for c in _TEXT_COLUMNS}
    except (UsageError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException:  # a damaged file can make the reader panic, which is no Exception
        # The reader's own words may quote the data.
        raise _unusable(path, _UNREADABLE) from None


def _unusable(path: Path, problem: str) -> UsageError:
    return UsageError(
        f"{path} is not usable as HLE: {problem}. `datasets: hle` should name a copy of "
        f"{SOURCE.path} from the data set {SOURCE.repository}."
    )
