"""Reads the Python calls in which BFCL writes a multi-turn ground truth. Nothing is evaluated."""

import ast
from typing import Any, NamedTuple


class Call(NamedTuple):
    name: str
    positional: list[Any]
    keywords: dict[str, Any]


def parse_call(text: str) -> Call:
    call = ast.parse(text.strip(), mode="eval").body
    if not isinstance(call, ast.Call):
        raise ValueError(f"not a call: {text}")
    return Call(
        ast.unparse(call.func),
        [ast.literal_eval(value) for value in call.args],
        {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords},
    )
