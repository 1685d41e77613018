"""Our errors as pytest's: one message, no traceback, exit status 4."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from pytest_eai.records.errors import EaiError
from pytest_eai.report.text import printable


@contextmanager
def as_usage_errors() -> Iterator[None]:
    try:
        yield
    except EaiError as error:
        raise pytest.UsageError("\n".join(map(printable, str(error).split("\n")))) from None
