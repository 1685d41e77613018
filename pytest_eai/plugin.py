"""The pytest entry point."""

import pytest


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from pytest_eai import hookspecs

    pluginmanager.add_hookspecs(hookspecs)
