"""Registers the plugin objects that this process needs: a worker's, or the controller's."""

import sys

import pytest

from pytest_eai.session.options import is_worker


def start(config: pytest.Config) -> None:
    # Imported here, so that 32 workers do not each load what only the controller uses.
    if is_worker(config):
        # httpx does without its command line, which would load rich and click: 4 MB a worker.
        sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
        from pytest_eai.session.worker import start_worker

        start_worker(config)
    else:
        from pytest_eai.session.controller import start_controller

        start_controller(config)
