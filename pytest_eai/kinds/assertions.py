"""Grades a reply by a task file's assertions, such as that it equals or contains a text."""

import json
import re
from collections.abc import Sequence

from pytest_eai.kinds.final_answer import final_answer, gives_answer, marked_answer
from pytest_eai.records.reply import Reply
from pytest_eai.records.values import JsonObject

_SHOWN_CHARS = 200
_JSON_OPENINGS_TRIED = 200  # each try may read the whole reply


def mistake_in(reply: Reply, assertions: Sequence[JsonObject]) -> str | None:
    if not reply.content.strip():
        return "the reply holds no answer"
    if reply.cut and marked_answer(reply.content) is None:
        return "the reply was cut before it gave an answer"
    for each in assertions:
        type_, values, negated = each["type"], each["values"], each["negated"]
        if _holds(type_, values, reply.content) != negated:
            continue
        if type_ == "equals" and not negated:
            answer = final_answer(reply.content)[:_SHOWN_CHARS]
            return f"expected {' or '.join(map(repr, values))}, got {answer!r}"
        return f"the reply fails the assertion {'not-' * negated}{type_} {values}"
    return None


def example_reply(assertions: Sequence[JsonObject]) -> str:
    """For the simulator. It meets all but a regular expression."""
    parts = [
        f"Answer: {each['values'][0]}" if each["type"] == "equals" else " ".join(each["values"])
        for each in sorted(assertions, key=lambda each: each["type"] != "starts-with")
        if not each["negated"]
    ]
    return "\n".join(part or "{}" for part in parts) or "Done."


def _holds(type_: str, values: list[str], text: str) -> bool:
    match type_:
        case "equals":
            return any(gives_answer(text, value) for value in values)
        case "starts-with":
            return text.lstrip().startswith(values[0])
        case "regex":
            return re.search(values[0], text.strip()) is not None
        case "is-json":
            return _json_end(text.strip(), 0) == len(text.strip())
        case "contains-json":
            openings = zip(re.finditer(r"[{\[]", text), range(_JSON_OPENINGS_TRIED), strict=False)
            return any(_json_end(text, opening.start()) for opening, _ in openings)
    if type_.startswith("i"):
        text, values = text.casefold(), [value.casefold() for value in values]
    return (any if type_.endswith("-any") else all)(value in text for value in values)


def _json_end(text: str, start: int) -> int | None:
    try:
        return json.JSONDecoder().raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None
