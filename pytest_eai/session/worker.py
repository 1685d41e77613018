"""An xdist worker: runs the attempts it is told to, and reports the items it is given."""

import pickle
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import pytest

from pytest_eai.dispatch.background import BackgroundLoop
from pytest_eai.dispatch.messages import ToController
from pytest_eai.dispatch.runner import Runner
from pytest_eai.session.items import Collection, Conclusion
from pytest_eai.session.kinds import registered_kinds


def start_worker(config: pytest.Config) -> None:
    briefing = vars(config)["workerinput"]["eai"]
    collection = Collection(briefing["items"])
    config.pluginmanager.register(collection, "eai-collection")
    config.pluginmanager.register(Worker(config, briefing, collection), "eai-worker")


class Worker:
    def __init__(
        self, config: pytest.Config, briefing: dict[str, Any], collection: Collection
    ) -> None:
        self._briefing = briefing
        self._collection = collection
        self._channel = briefing["channel"]
        self._kinds = registered_kinds(config.pluginmanager)
        self._background = BackgroundLoop()
        self._runner = Runner(self._kinds, self._send)
        self._channel.setcallback(self._receive)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        # Raised any earlier, the error would read as a crash, and xdist would start us again.
        theirs, ours = self._briefing["version"], version("pytest-eai")
        if theirs != ours:
            raise pytest.UsageError(f"A worker has pytest-eai {ours}. Install {theirs} there.")
        for name in self._briefing["kinds"]:
            if name not in self._kinds:
                raise pytest.UsageError(
                    f"A worker lacks the eval kind {name!r}. Install its plugin there."
                )

    def pytest_sessionfinish(self) -> None:
        self._background.submit(self._runner.close()).result()
        self._background.close()

    def _receive(self, data: bytes) -> None:
        """On execnet's thread, which also queues items: a conclusion is here before its item."""
        message = pickle.loads(data)
        if isinstance(message, list):
            conclusions: list[Conclusion] = message
            for conclusion in conclusions:
                self._collection.deliver(conclusion)
        else:
            with suppress(RuntimeError):  # the loop has closed
                self._background.loop.call_soon_threadsafe(self._runner.receive, message)

    def _send(self, message: ToController) -> None:
        with suppress(OSError):  # the controller is gone, and xdist is ending this worker
            self._channel.send(pickle.dumps(message))
