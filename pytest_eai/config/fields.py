"""The types of values in YAML files. Each arrives as text, and its key says how to read it."""

import json
import math
import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from pytest_eai.config.places import is_one_line
from pytest_eai.config.yaml_file import Bare
from pytest_eai.records.values import JsonObject

_BOOLEANS = {"true": True, "false": False}
_OLD_BOOLEANS = {"yes", "no", "on", "off"}
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,30})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def _typed(text: str) -> object:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return _BOOLEANS.get(text.lower(), text)


def _as_sent(text: str) -> object:
    if text.lower() in _OLD_BOOLEANS:
        raise ValueError(
            f'YAML versions differ on what {text} means. Write true, false or "{text}"'
        )
    return _typed(text)


def _as_shown(text: str) -> object:
    """A number only if it prints as it was written, so that version 12.10 stays 12.10."""
    value = _typed(text)
    return value if json.dumps(value) == text else text


def _json_object(read_bare: Callable[[str], object]) -> AfterValidator:
    def read(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: read(item) for key, item in value.items()}
        if isinstance(value, list):
            return [read(item) for item in value]
        return read_bare(str(value)) if isinstance(value, Bare) else value

    return AfterValidator(read)


def _one_line(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    if not is_one_line(text):
        raise ValueError("must not hold a line break or a control character")
    return text


def _id_part(name: str) -> str:
    if "/" in name:
        raise ValueError("a name must not hold a slash, since it becomes part of test ids")
    return name


# A key whose entries are all commented out has no value.
OrEmpty = BeforeValidator(lambda value: {} if value is None else value)

Text = Annotated[str, WithJsonSchema({"type": ["string", "number"]})]
Line = Annotated[Text, AfterValidator(_one_line)]
Name = Annotated[Line, AfterValidator(_id_part)]
Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
SentObject = Annotated[JsonObject, OrEmpty, _json_object(_as_sent)]
ShownObject = Annotated[JsonObject, _json_object(_as_shown)]
