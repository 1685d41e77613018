"""Parses a reply's JSON, within the limit on nesting."""

import json
from typing import Any

from pytest_eai.wire import limits
from pytest_eai.wire.errors.request_error import RequestError, oversized

_decode = json.JSONDecoder().raw_decode  # `decode` adds two regex searches to every chunk


def parse(text: str) -> Any:
    """Raises ValueError if `text` is not JSON."""
    text = text.strip(" \t\n\r")
    try:
        value, end = _decode(text)
    except RecursionError:
        raise _too_deep() from None
    if end < len(text):
        raise ValueError("more follows the JSON")
    if len(text) > 2 * limits.JSON_DEPTH and text.count("[") + text.count("{") > limits.JSON_DEPTH:
        _check_depth(value)
    return value


def _check_depth(value: object) -> None:
    level = [value]
    for _ in range(limits.JSON_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> RequestError:
    return oversized(f"{limits.JSON_DEPTH} levels of JSON nesting")
