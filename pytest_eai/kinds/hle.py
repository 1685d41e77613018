"""Humanity's Last Exam, without its image questions. Its text must stay out of every message."""

from pathlib import Path

from pytest_eai.kinds.datasets.hub import HubFile
from pytest_eai.kinds.datasets.subset import check_entry, choose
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
    for number, row in _read_rows(path):
        for column, value in row.items():
            if not isinstance(value, str) or not value.strip():
                raise _unusable(path, f"row {number} has no text in its {column} column")
        if rows.setdefault(row["id"], row) is not row:
            raise _unusable(path, f"row {number} has the id of an earlier one")
    return rows


def _read_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """The text of each row without an image, with the row's number."""
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            if missing := {*_TEXT_COLUMNS, "image"} - set(file.schema_arrow.names):
                raise _unusable(path, f"it lacks the columns {', '.join(sorted(missing))}")
            # Only `image` tells which rows have one. It passes by a few rows at a time.
            has_image = [
                bool(image.as_py())
                for batch in file.iter_batches(8, columns=["image"], use_threads=False)
                for image in batch.column(0)
            ]
            rows = file.read(_TEXT_COLUMNS, use_threads=False).to_pylist()
    except FileNotFoundError:
        raise _unusable(path, "there is no such file") from None
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        # Its words may quote the data.
        problem = f"it cannot be read as Parquet ({type(error).__name__})"
        raise _unusable(path, problem) from None
    return [(index + 1, row) for index, row in enumerate(rows) if not has_image[index]]


def _unusable(path: Path, problem: str) -> UsageError:
    return UsageError(
        f"{path} is not usable as HLE: {problem}. `datasets: hle` should name a copy of "
        f"{SOURCE.path} from the data set {SOURCE.repository}."
    )
