"""Reads a JSON Lines file: one object on each line."""

import io
import json
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from pytest_eai.config.files import CODE_FENCE, read_text
from pytest_eai.config.limits import MAX_NESTING, MAX_TASK_FILE_BYTES, TOO_DEEP
from pytest_eai.config.places import Place
from pytest_eai.records.values import JsonObject

_ONE_A_LINE = "Each line must be one whole JSON object"
_LAST_COMMA = re.compile(r",\s*([]}]|$)")
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_jsonl(path: Path, text_keys: Collection[str]) -> Iterator[tuple[JsonObject, Place]]:
    """A number under one of `text_keys` becomes the text it was written as: 1.10 stays "1.10"."""
    text = read_text(path, MAX_TASK_FILE_BYTES)
    if not text.strip():
        raise Place(path).error("the file is empty")
    # Not `splitlines`, which also splits at characters that a JSON string may hold.
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if not line.strip():
            continue
        place = Place.on_line(path, number)
        entry = _parse(line, place)
        if numbers := [key for key in text_keys if type(entry.get(key)) in (int, float)]:
            as_written = json.loads(line, parse_int=str, parse_float=str)
            entry.update({key: as_written[key] for key in numbers})
        yield entry, place


def _parse(line: str, place: Place) -> JsonObject:
    try:
        entry = json.loads(line.rstrip(), object_pairs_hook=_without_doubles)
    except json.JSONDecodeError as error:
        words = re.sub("( starting)? at$", "", error.msg)
        cause = f"not valid JSON at column {error.colno}: {words}"
        raise place.error(_known_slip(line, error.pos) or f"{cause}. {_ONE_A_LINE}") from None
    except RecursionError:
        raise place.error(TOO_DEEP) from None
    except ValueError as error:
        raise place.error(str(error)) from None
    if not isinstance(entry, dict):
        raise place.error(_known_slip(line, 0) or f"this is not an object. {_ONE_A_LINE}")
    if problem := _unsendable(entry, depth=1):
        raise place.error(problem)
    return entry


def _known_slip(line: str, position: int) -> str | None:
    start = line.lstrip()
    if start.startswith("```"):
        return CODE_FENCE
    if start.startswith(("#", "//")):
        return "JSON Lines has no comments. Put remarks under a task's `meta` key"
    if start.startswith("["):
        return f"this is a JSON array. {_ONE_A_LINE}, as `jq -c '.[]'` writes them"
    # Python versions differ on whether the error is at the comma or just after it.
    if any(found.start() <= position < found.end() for found in _LAST_COMMA.finditer(line)):
        return "JSON allows no comma after the last item"
    return None


def _without_doubles(pairs: list[tuple[str, Any]]) -> JsonObject:
    entry: JsonObject = {}
    for key, value in pairs:
        if key in entry:
            raise ValueError(f"the key {key!r} is given twice")
        entry[key] = value
    return entry


def _unsendable(value: object, depth: int) -> str | None:
    """Why a value that Python's parser accepts could not go into a request, if it could not."""
    if depth > MAX_NESTING:
        return TOO_DEEP
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN and infinite numbers are not JSON"
    if isinstance(value, str) and _SURROGATE.search(value):
        return "a \\u escape stands for half of a surrogate pair, which is no character"
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return next(filter(None, (_unsendable(item, depth + 1) for item in value)), None)
    return None
