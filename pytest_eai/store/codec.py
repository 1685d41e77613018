"""Records to JSON and back, by their type hints.

A field that the JSON lacks takes its default, and one that the record lacks is ignored, so a record
may gain defaulted fields within one format. pydantic would do this, but workers must not import it,
and it refuses the lone surrogates that a reply may hold.
"""

import dataclasses
import json
import zlib
from collections.abc import Callable
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
_Reader = Callable[[Any], Any]


class Malformed(ValueError):
    """Stored data is not what its record allows."""


def _plain(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime) else vars(value)


# ASCII only, which is what carries lone surrogates and NULs through any file or database.
dumps = json.JSONEncoder(default=_plain, separators=(",", ":")).encode


def loads(kind: type[T], text: str | bytes) -> T:
    try:
        value = json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise Malformed(f"not JSON: {error}") from error
    return decode(kind, value)


def pack(value: object) -> bytes:
    return zlib.compress(dumps(value).encode(), level=3)


def unpack(kind: type[T], packed: bytes) -> T:
    try:
        return loads(kind, zlib.decompress(packed))
    except (zlib.error, TypeError) as error:
        raise Malformed(f"cannot be decompressed: {error}") from error


def decode(kind: type[T], value: object) -> T:
    return cast(T, _reader(cast(Any, kind))(value))


@cache
def _reader(hint: Any) -> _Reader:
    origin, parts = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda value: value
    if hint is datetime:
        return _read_date
    if origin is Literal:
        return lambda value: _expect(value, value in parts, " or ".join(map(repr, parts)))
    if origin in (Union, UnionType):
        return _union_reader(parts)
    if origin is dict:
        read = _reader(parts[1])
        return lambda value: {key: read(item) for key, item in _of_type(dict, value).items()}
    if origin is list or parts[-1:] == (...,):
        read = _reader(parts[0])
        return lambda value: origin(map(read, _of_type(list, value)))
    if origin is tuple:
        return _row_reader(parts, tuple)
    if dataclasses.is_dataclass(hint):
        return _record_reader(hint)
    if issubclass(hint, tuple):
        return _row_reader(tuple(get_type_hints(hint).values()), hint._make)
    if hint is float:
        return lambda value: _expect(value, type(value) in (int, float), "a number")
    return lambda value: _of_type(hint, value)


def _expect(value: Any, holds: bool, wanted: str) -> Any:
    if not holds:
        raise Malformed(f"expected {wanted}, found {value!r:.60}")
    return value


def _of_type(kind: type, value: Any) -> Any:
    return value if type(value) is kind else _expect(value, False, kind.__name__)


def _read_date(value: Any) -> datetime:
    try:
        date = datetime.fromisoformat(_of_type(str, value))
    except ValueError as error:
        raise Malformed(f"expected a date, found {value!r:.60}") from error
    _expect(value, date.tzinfo is not None, "a date with its time zone")
    return date


def _union_reader(parts: tuple[Any, ...]) -> _Reader:
    *first, last = [_reader(part) for part in parts if part is not NoneType]
    optional = NoneType in parts

    def read(value: Any) -> Any:
        if value is None and optional:
            return None
        for reader in first:
            try:
                return reader(value)
            except Malformed:
                continue
        return last(value)

    return read


def _row_reader(parts: tuple[Any, ...], make: _Reader) -> _Reader:
    readers = [_reader(part) for part in parts]

    def read(value: Any) -> Any:
        _expect(value, len(_of_type(list, value)) == len(readers), f"{len(readers)} values")
        return make(reader(item) for reader, item in zip(readers, value, strict=True))

    return read


def _record_reader(record: Any) -> _Reader:
    hints = get_type_hints(record)
    fields = dataclasses.fields(record)
    readers = {field.name: _reader(hints[field.name]) for field in fields}
    required = {f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING}

    def read(value: Any) -> Any:
        if missing := required - _of_type(dict, value).keys():
            raise Malformed(f"{min(missing)} is missing")
        values = {}
        for name in readers.keys() & value.keys():
            try:
                values[name] = readers[name](value[name])
            except Malformed as error:
                raise Malformed(f"{name}: {error}") from None
        try:
            return record(**values)
        except ValueError as error:  # from the record's own checks
            raise Malformed(str(error)) from None

    return read
