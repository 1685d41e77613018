"""An xdist worker: runs the attempts it is told to, and reports the items it is given."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import pytest

from pytest_eai.dispatch.background import BackgroundLoop
from pytest_eai.dispatch.messages import Answer, Question, ToController
from pytest_eai.dispatch.runner import Runner
from pytest_eai.session.fixtures import Fixtures, tests_in
from pytest_eai.session.items import Collection
from pytest_eai.session.kinds import registered_kinds
from pytest_eai.session.open_files import raise_limit


def start_worker(config: pytest.Config) -> None:
    raise_limit()  # on another machine, it inherits none
    briefing = vars(config)["workerinput"]["eai"]
    collection = Collection(briefing["items"])
    config.pluginmanager.register(collection, "eai-collection")
    line = LineToController(briefing["tests"])
    config.pluginmanager.register(line, "eai-line")
    config.pluginmanager.register(
        Fixtures(pickle.loads(briefing["seats"]), line.ask), "eai-fixtures"
    )
    config.pluginmanager.register(Worker(config, briefing, collection), "eai-worker")


class LineToController:
    """Carries the requests of the user's tests, since only the controller may send them."""

    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self._waiting: dict[str, Callable[[Answer], None]] = {}
        channel.setcallback(self._receive, endmarker=None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._channel.send(pickle.dumps(tests_in(session)))

    def ask(self, label: str | None, question: Question, done: Callable[[Answer], None]) -> None:
        self._waiting[question.key] = done
        self._channel.send(pickle.dumps((label, question)))

    def _receive(self, data: bytes | None) -> None:
        answers = [pickle.loads(data)] if data else [(k, "The run ended.") for k in self._waiting]
        for key, answer in answers:
            self._waiting.pop(key)(answer)


class Worker:
    def __init__(
        self, config: pytest.Config, briefing: dict[str, Any], collection: Collection
    ) -> None:
        self._briefing = briefing
        self._collection = collection
        self._channel = briefing["channel"]
        # A kind may hold what it loaded for one model's suite, so each model has its own.
        kinds = {label: registered_kinds(config.pluginmanager) for label in briefing["labels"]}
        self._kind_names = set(next(iter(kinds.values())))
        self._background = BackgroundLoop()
        self._runners = {label: Runner(kinds[label], partial(self._send, label)) for label in kinds}
        self._channel.setcallback(self._receive)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        # Raised any earlier, the error would read as a crash, and xdist would start us again.
        theirs, ours = self._briefing["version"], version("pytest-eai")
        if theirs != ours:
            raise pytest.UsageError(f"A worker has pytest-eai {ours}. Install {theirs} there.")
        for name in self._briefing["kinds"]:
            if name not in self._kind_names:
                raise pytest.UsageError(
                    f"A worker lacks the eval kind {name!r}. Install its plugin there."
                )

    def pytest_sessionfinish(self) -> None:
        for closing in [self._background.submit(each.close()) for each in self._runners.values()]:
            closing.result()
        self._background.close()

    def _receive(self, data: bytes) -> None:
        """On execnet's thread, which also queues items: a conclusion is here before its item."""
        label, message = pickle.loads(data)
        if isinstance(message, list):
            for conclusion in message:
                self._collection.deliver(conclusion)
        else:
            with suppress(RuntimeError):  # the loop has closed
                self._background.loop.call_soon_threadsafe(self._runners[label].receive, message)

    def _send(self, label: str | None, message: ToController) -> None:
        with suppress(OSError):  # the controller is gone, and xdist is ending this worker
            self._channel.send(pickle.dumps((label, message)))
