"""Collects eval kinds through the `pytest_eai_kinds` hook, the built-in ones included."""

import os
import sys
from collections.abc import Sequence

import pytest

from pytest_eai.kinds import builtin
from pytest_eai.kinds.base import Kind
from pytest_eai.records.errors import UsageError


def registered_kinds(plugins: pytest.PytestPluginManager) -> dict[str, Kind]:
    if not plugins.is_registered(builtin):
        plugins.register(builtin, "eai-kinds")
    kinds: dict[str, Kind] = {}
    for offered in plugins.hook.pytest_eai_kinds():
        for kind in offered:
            if kind.name in kinds:
                raise UsageError(f"Two plugins offer the eval kind {kind.name!r}. Remove one.")
            kinds[kind.name] = kind
    return kinds


def installed_kinds(modules: Sequence[str] = ()) -> dict[str, Kind]:
    """The kinds outside a pytest run: those of installed plugins, and of the named modules."""
    plugins = pytest.PytestPluginManager()
    plugins.load_setuptools_entrypoints("pytest11")
    if modules:
        sys.path.append(os.getcwd())  # for a conftest.py, which pytest finds by itself
    for module in modules:
        try:
            plugins.import_plugin(module)
        except (ImportError, pytest.UsageError) as error:
            raise UsageError(f"Cannot import the plugin {module!r}: {error}") from error
    return registered_kinds(plugins)
