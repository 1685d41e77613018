"""Questions and their keys, from task files as other tools and data sets publish them."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_eai.config.assertions import assertion, read_assertion
from pytest_eai.config.choices import Choice, lettered, read_choices, right_letters
from pytest_eai.config.columns import Columns
from pytest_eai.config.data_file import DataFile, Record, sampled
from pytest_eai.config.decimals import decimal_mark, with_decimal_point
from pytest_eai.config.logged_requests import check_request
from pytest_eai.config.places import Place, suggestion
from pytest_eai.config.task_lines import TaskIds
from pytest_eai.records.values import JsonObject

_WORKED_SOLUTION = re.compile(r"(?:\A|\s)#### *([^\n]+)\Z")  # GSM8K's
_VARIABLE = re.compile(r"\{\{\s*(.*?)\s*\}\}")


@dataclass(frozen=True)
class Reading:
    """What a suite says of how to read its file."""

    fields: Mapping[str, str]
    sample: int | None
    seed: int
    prompt: str | None
    decimal_mark: str | None
    with_judge: bool


@dataclass(frozen=True)
class Question:
    id: str
    category: str
    messages: list[JsonObject]
    is_bare: bool  # one question, and not a conversation that its author laid out
    assertions: list[JsonObject]  # all must hold
    place: Place
    choice: Choice | None = None


def read_questions(path: Path, reading: Reading) -> list[Question]:
    file = DataFile(path, reading.fields)
    records, ids = sampled(file, reading.sample, reading.seed), TaskIds()
    questions = [_question(record, reading, ids) for record in records]
    keys = iter(right_letters([question.choice for question in questions if question.choice]))
    questions = [
        replace(question, assertions=[assertion("equals", [next(keys)])])
        if question.choice
        else question
        for question in questions
    ]
    if file.table:
        _read_numbers(questions, reading.decimal_mark, file.table.separator)
    return questions


def _question(record: Record, reading: Reading, ids: TaskIds) -> Question:
    number, values, place = record
    columns = Columns(values, reading.fields)

    def optional(role: str) -> Any:
        name = columns.of(role, place)
        return values[name] if name else None

    assertions = _assertions(record, columns, reading)
    messages, is_bare = _messages(record, columns, reading)
    choice = None
    one_each = [] if reading.prompt else [values[name] for name in columns.lettered()]
    while one_each and one_each[-1] in ("", None):
        one_each.pop()
    if options := optional("choices") or one_each:
        if [(each["type"], each["negated"]) for each in assertions] != [("equals", False)]:
            raise place.error("a task with choices needs one plain answer")
        choice = read_choices(options, assertions[0]["values"], place)
        messages = with_paragraph(messages, lettered(choice))
    check_request({"messages": messages}, place)
    return Question(
        ids.add(_text(optional("id"), place, "id") or f"task-{number}", place),
        " ".join(_text(optional("category"), place, "category").split()),
        messages,
        is_bare or bool(choice),
        assertions,
        place,
        choice,
    )


def with_paragraph(messages: list[JsonObject], text: str) -> list[JsonObject]:
    *earlier, last = messages
    content = last.get("content")
    if isinstance(content, list):
        return [*earlier, {**last, "content": [*content, {"type": "text", "text": text}]}]
    return [*earlier, {**last, "content": f"{content}\n\n{text}"}]


def _messages(record: Record, columns: Columns, reading: Reading) -> tuple[list[JsonObject], bool]:
    _, values, place = record
    if reading.prompt:
        text = _VARIABLE.sub(lambda found: _variable(found[1], record, columns), reading.prompt)
    else:
        name = columns.required("question", place)
        value = _conversation(values[name])
        if isinstance(value, list):
            check_request({"messages": value}, place)
            return value, name != "messages" and [message["role"] for message in value] == ["user"]
        text = _variable(name, record, columns)
        if not text:
            raise place.error(f"the question, {name!r}, is empty")
        if (context := columns.of("context", place)) and values[context]:
            text = f"{_variable(context, record, columns)}\n\n{text}"
    before, after = (_text(values.get(name), place, name) for name in ("__prefix", "__suffix"))
    return [{"role": "user", "content": " ".join(filter(None, (before, text, after)))}], True


def _conversation(value: Any) -> Any:
    """A cell holds a conversation as JSON text."""
    if isinstance(value, str) and re.match(r'\[\s*\{\s*"(role|content)"', value):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _variable(name: str, record: Record, columns: Columns) -> str:
    if not (found := columns.named(name)):
        advice = suggestion(name, columns.names)
        raise record.place.error(f"the `prompt` names {name!r}, which is no column. {advice}")
    text = _text(record.values[found[0]], record.place, name)
    if columns.assertions and text.startswith("file://"):
        raise record.place.error(f"{name!r} must be in its cell, not in another file")
    return text


def _assertions(record: Record, columns: Columns, reading: Reading) -> list[JsonObject]:
    _, values, place = record
    if columns.assertions and "answer" not in reading.fields:
        cells = list(filter(None, (_text(values[n], place, n) for n in columns.assertions)))
        if not cells:
            raise place.error("this row has no assertion, so nothing could be graded")
        if len(cells) > 1 and values.get("__threshold"):
            raise place.error("a `__threshold` cannot be graded: every assertion must hold")
        return [read_assertion(cell, place, with_judge=reading.with_judge) for cell in cells]
    name = columns.required("answer", place)
    given = values[name] if isinstance(values[name], list) else [values[name]]
    answers = [_text(answer, place, name) for answer in given]
    if not (answers and all(answers)):
        raise place.error(f"the answer, {name!r}, is empty")
    finals = [found[1] if (found := _WORKED_SOLUTION.search(a)) else a for a in answers]
    return [assertion("equals", finals)]


def _text(value: Any, place: Place, name: str) -> str:
    if isinstance(value, dict | list):
        raise place.error(f"{name!r} must be text or a number")
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value)


def _read_numbers(questions: Sequence[Question], mark: str | None, separator: str) -> None:
    keys = [
        (each["values"], question.place)
        for question in questions
        for each in question.assertions
        if each["type"] == "equals"
    ]
    mark = mark or decimal_mark((cell for cells, _ in keys for cell in cells), separator)
    for cells, place in keys:
        cells[:] = [with_decimal_point(cell, mark, place) for cell in cells]
