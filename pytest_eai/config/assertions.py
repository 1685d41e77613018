"""Reads the assertions in promptfoo's `__expected` columns."""

import re

from pytest_eai.config.places import Place
from pytest_eai.records.values import JsonObject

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


def assertion(type_: str, values: list[str], *, negated: bool = False) -> JsonObject:
    return {"type": type_, "values": values, "negated": negated}


def read_assertion(cell: str, place: Place, *, with_judge: bool) -> JsonObject:
    found = _WITH_A_VALUE.fullmatch(cell) or _ALONE.fullmatch(cell)
    if not found:
        return assertion("equals", [cell])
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
        return assertion(type_, [], negated=negated)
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
    return assertion(type_, values, negated=negated)
