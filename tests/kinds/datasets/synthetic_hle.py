"""Builds a Parquet file shaped like HLE's, of invented sums.

A full-sized one: python -m tests.kinds.datasets.synthetic_hle FILE
"""

import base64
import hashlib
import random
import sys

import pyarrow
import pyarrow.parquet

REAL_TEXT_ROWS = {
    "Math": 976,
    "Computer Science/AI": 224,
    "Biology/Medicine": 222,
    "Physics": 202,
    "Humanities/Social Science": 193,
    "Other": 176,
    "Chemistry": 101,
    "Engineering": 64,
}
REAL_IMAGE_ROWS = 342
MARK = "SYNTHETIC-HLE-TEXT"  # in every question, so that a test can look for leaks

_IMAGE = pyarrow.struct([("bytes", pyarrow.binary()), ("path", pyarrow.string())])
_COLUMNS = (
    *("id", "question", "image", "image_preview", "answer", "answer_type", "author_name"),
    *("rationale", "rationale_image", "raw_subject", "category", "canary"),
)
_SCHEMA = pyarrow.schema(
    (name, _IMAGE if name in ("image_preview", "rationale_image") else pyarrow.string())
    for name in _COLUMNS
)


def synthetic_rows(text_rows=REAL_TEXT_ROWS, image_rows=REAL_IMAGE_ROWS, image_bytes=64):
    draws = random.Random(0)
    names = list(text_rows)
    shapes = [(name, 0) for name, count in text_rows.items() for _ in range(count)]
    shapes += [(names[n % len(names)], image_bytes) for n in range(image_rows)]
    draws.shuffle(shapes)
    return [
        _row(number, category, draws.randbytes(size), draws)
        for number, (category, size) in enumerate(shapes)
    ]


def write_hle(path, rows=None):
    table = pyarrow.Table.from_pylist(synthetic_rows() if rows is None else rows, _SCHEMA)
    pyarrow.parquet.write_table(table, path, row_group_size=100)
    return path


def _row(number, category, image, draws):
    left, right = draws.randrange(10_000, 99_999), draws.randrange(10_000, 99_999)
    question, answer = f"{MARK} {number}: what is {left} + {right}?", str(left + right)
    has_choices = number % 4 == 0
    if has_choices:
        place = draws.randrange(4)
        choices = [f"{letter}. {left + right + n - place}" for n, letter in enumerate("ABCD")]
        question, answer = "\n".join([question, "", "Answer Choices:", *choices]), "ABCD"[place]
    return {
        "id": hashlib.sha256(str(number).encode()).hexdigest()[:24],
        "question": question,
        "image": f"data:image/png;base64,{base64.b64encode(image).decode()}" if image else "",
        "image_preview": {"bytes": image, "path": None} if image else None,
        "answer": answer,
        "answer_type": "multipleChoice" if has_choices else "exactMatch",
        "author_name": "",
        "rationale": f"{MARK} rationale: add them.",
        "rationale_image": None,
        "raw_subject": "Arithmetic",
        "category": category,
        "canary": f"{MARK} canary",
    }


if __name__ == "__main__":
    print(write_hle(sys.argv[1]))
