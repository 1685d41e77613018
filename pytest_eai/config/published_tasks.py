"""Questions and their keys, from task files as other tools and data sets publish them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_eai.config.choices import Choice, read_choices, right_letters
from pytest_eai.config.columns import Columns
from pytest_eai.config.data_file import DataFile, Record, sampled
from pytest_eai.config.jsonl_file import decoded
from pytest_eai.config.logged_requests import check_request
from pytest_eai.config.places import Place, suggestion
from pytest_eai.config.task_lines import TaskIds
from pytest_eai.records.values import JsonObject

_WORKED_SOLUTION = re.compile(r"(?:\A|\s)#### *([^\n]+)\Z")  # GSM8K's
_CONVERSATION = re.compile(r'\[\s*\{\s*"(role|content)"')  # in a cell, as JSON text
_VARIABLE = re.compile(r"\{\{\s*(.*?)\s*\}\}")

_OF_ONE_VALUE = ("equals", "contains", "icontains", "starts-with", "regex")
_OF_A_LIST = ("contains-all", "contains-any", "icontains-all", "icontains-any")
_OF_NO_VALUE = ("is-json", "contains-json")
_JUDGED = {
    "llm-rubric": "rubric",
    "grade": "rubric",
    "model-graded-closedqa": "rubric",
    "factuality": "fact",
    "model-graded-factuality": "fact",
}
_WITH_A_VALUE = re.compile(r"(not-)?(?!https?:)([a-z][a-z0-9-]+)(?:\([\d.]+\))?:(.*)", re.DOTALL)
_ALONE = re.compile(
    r"(not-)?((?:is|contains|context)-[a-z-]+|answer-relevance|moderation|guardrails"
    r"|(?:cost|latency|perplexity(?:-score)?)(?=\())(?:\([\d.]+\))?()"
)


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
        replace(question, assertions=[_assertion("equals", [next(keys)])])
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
        messages = with_paragraph(messages, choice.lettered())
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
        value = values[name]
        if isinstance(value, str) and _CONVERSATION.match(value):
            value = decoded(value)
        if isinstance(value, list):
            system = values.get("system") or values.get("instructions")
            if isinstance(system, str | list):
                value = [{"role": "system", "content": system}, *value]
            check_request({"messages": value}, place)
            return value, name != "messages" and [message["role"] for message in value] == ["user"]
        text = _variable(name, record, columns)
        if not text:
            raise place.error(f"the question, {name!r}, is empty")
        if (context := columns.of("context", place)) and values[context]:
            text = f"{_variable(context, record, columns)}\n\n{text}"
    before, after = (_text(values.get(name), place, name) for name in ("__prefix", "__suffix"))
    return [{"role": "user", "content": " ".join(filter(None, (before, text, after)))}], True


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
        return [_read_assertion(cell, place, with_judge=reading.with_judge) for cell in cells]
    name = columns.required("answer", place)
    given = values[name] if isinstance(values[name], list) else [values[name]]
    answers = [_text(answer, place, name) for answer in given]
    if not (answers and all(answers)):
        raise place.error(f"the answer, {name!r}, is empty")
    finals = [found[1] if (found := _WORKED_SOLUTION.search(a)) else a for a in answers]
    return [_assertion("equals", finals)]


def _text(value: Any, place: Place, name: str) -> str:
    if isinstance(value, dict | list):
        raise place.error(f"{name!r} must be text or a number")
    if value is None:
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value)


def _read_numbers(questions: Sequence[Question], mark: str | None, separator: str) -> None:
    """Rewrites the numbers among a table's answers, which are in its author's notation."""
    keys = [
        (each["values"], question.place)
        for question in questions
        for each in question.assertions
        if each["type"] == "equals"
    ]
    mark = mark or _decimal_mark((cell for cells, _ in keys for cell in cells), separator)
    for cells, place in keys:
        cells[:] = [_with_decimal_point(cell, mark, place) for cell in cells]


def _assertion(type_: str, values: list[str], *, negated: bool = False) -> JsonObject:
    return {"type": type_, "values": values, "negated": negated}


def _read_assertion(cell: str, place: Place, *, with_judge: bool) -> JsonObject:
    """Reads a cell of one of promptfoo's `__expected` columns."""
    found = _WITH_A_VALUE.fullmatch(cell) or _ALONE.fullmatch(cell)
    if not found:
        return _assertion("equals", [cell])
    negated, type_, value = bool(found[1]), found[2], found[3].strip()
    if type_ in _JUDGED and not negated:
        if not with_judge:
            raise place.error(
                f"the assertion type {type_!r} needs a judge. "
                "Name this file in a suite file, with `kind: judged`"
            )
        type_ = _JUDGED[type_]
    elif type_ not in (*_OF_ONE_VALUE, *_OF_A_LIST, *_OF_NO_VALUE):
        known = ", ".join((*_OF_ONE_VALUE, *_OF_A_LIST, *_OF_NO_VALUE))
        raise place.error(
            f"the assertion type {(found[1] or '') + type_!r} cannot be graded. Use one of "
            f"{known}. If the cell is the answer itself, write `equals:` before it"
        )
    if type_ in _OF_NO_VALUE:
        if value:
            raise place.error(f"the assertion type {type_!r} cannot be graded with a schema")
        return _assertion(type_, [], negated=negated)
    values = [part.strip() for part in value.split(",")] if type_ in _OF_A_LIST else [value]
    if not all(values):
        raise place.error(f"the assertion {type_!r} has an empty value")
    if value.startswith("file://"):
        raise place.error("an assertion's value must be in its cell, not in another file")
    if type_ == "regex":
        try:
            re.compile(value)
        except re.error as error:
            raise place.error(f"Python cannot read this regular expression: {error}") from None
    return _assertion(type_, values, negated=negated)


def _written_with(mark: str, others: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{others} \u00a0\u202f'\u2019]\d{{3}})+"
    return re.compile(rf"([-+\u2212]?)({grouped}|\d+)(?:[{mark}](\d+))?(\s?%)?")


_NOTATIONS = {".": _written_with(".", ","), ",": _written_with(",", ".")}


def _decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """None if the file does not tell. A comma between digits, as in 3,5, is taken for a decimal
    mark only between semicolons: elsewhere it may as well make a list."""
    marks = {marks[0] for cell in cells if len(marks := list(_readings(cell))) == 1}
    if separator == ";":
        return marks.pop() if len(marks) == 1 else None
    return None if "," in marks else "."


def _with_decimal_point(cell: str, mark: str | None, place: Place) -> str:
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
