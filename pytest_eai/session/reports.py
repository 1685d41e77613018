"""Makes the test reports of a case whose outcome is already known."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import pytest

ROOT_ID = "eai"


def node_id(name: str) -> str:
    return f"{ROOT_ID}::{name}"


def location(name: str) -> tuple[str, int, str]:
    return ROOT_ID, 0, name


def reports_of(
    name: str,
    status: Literal["passed", "failure", "error", "skipped"],
    message: str,
    properties: Mapping[str, str],
    seconds: float,
    **attributes: object,
) -> Iterator[pytest.TestReport]:
    """`attributes` go on the deciding report. They cross from a worker, and stay out of JUnit."""

    def phase(when: Literal["setup", "call", "teardown"], **fields: Any) -> pytest.TestReport:
        fields = {"outcome": "passed", "longrepr": None, "when": when} | fields
        return pytest.TestReport(
            node_id(name), location(name), {}, user_properties=properties.items(), **fields
        )

    outcome = {
        "passed": {},
        "skipped": {"outcome": "skipped", "longrepr": (ROOT_ID, 0, message)},
    }.get(status, {"outcome": "failed", "longrepr": message})
    if status == "error":  # JUnit has <error> for a failure outside the call
        yield phase("setup", **outcome, **attributes)
    else:
        yield phase("setup")
        yield phase("call", duration=seconds, **outcome, **attributes)
    yield phase("teardown")
