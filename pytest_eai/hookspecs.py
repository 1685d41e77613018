"""Hooks for other packages and for conftest.py files."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from collections.abc import Sequence

    from pytest_eai.api import AttemptResult, Kind, Summary


@pytest.hookspec
def pytest_eai_kinds() -> Sequence[Kind]:
    """Return eval kinds that suite files may name. Called on the controller and on each worker."""
    raise NotImplementedError


@pytest.hookspec
def pytest_eai_attempt(result: AttemptResult, model: str) -> None:
    """See one attempt's final result. Called on the controller, once for each attempt."""


@pytest.hookspec
def pytest_eai_summary(summary: Summary) -> None:
    """See the summary that every report is rendered from. Called on the controller, at the end,
    once for each model."""
