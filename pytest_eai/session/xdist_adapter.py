"""Gives each attempt's item to a worker once its result is known.

Every undocumented xdist call of ours is in this module.
"""

import pickle
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any, NamedTuple

import pytest
from execnet import HostNotFound

from pytest_eai.dispatch.messages import ToWorker
from pytest_eai.session.fixtures import OwnTest
from pytest_eai.session.items import Conclusion, node_id
from pytest_eai.session.measuring import Measuring

Node = Any  # xdist's WorkerController


class Channels(NamedTuple):
    attempts: Any
    tests: Any  # the user's, which a worker first lists, and then their requests


class Distribution:
    """The controller's xdist hooks."""

    def __init__(self, measuring: Measuring, item_names: Sequence[str]) -> None:
        self._measuring = measuring
        self._item_names = item_names
        self._channels: dict[Node, Channels] = {}
        self._last_reports: dict[Node, pytest.TestReport] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._last_reports[vars(report).get("node")] = report

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Node) -> None:
        own = self._channels[node] = Channels(node.gateway.newchannel(), node.gateway.newchannel())
        node.workerinput["eai"] = {
            "channel": own.attempts,
            "tests": own.tests,
            "seats": pickle.dumps([seat for p in self._measuring.parts for seat in p.seats()]),
            "version": version("pytest-eai"),
            "kinds": self._measuring.kind_names,
            "labels": [part.label for part in self._measuring.parts],
            "items": self._item_names,
        }

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config) -> "Scheduler":
        return Scheduler(config, self._measuring, self._channels, self._last_reports)


class Scheduler:
    """A worker holds each item until it gets the next one or a shutdown. So nothing here waits
    for a report: the dispatcher steers by results, and the reports follow."""

    def __init__(
        self,
        config: pytest.Config,
        measuring: Measuring,
        channels: dict[Node, Channels],
        last_reports: dict[Node, pytest.TestReport],
    ) -> None:
        self._measuring = measuring
        self._channels = channels
        self._last_reports = last_reports
        self._expected_nodes = len(channels)
        self._session: Any = config.pluginmanager.getplugin("dsession")
        self._session.worker_eai_news = self._hand_out
        self._session._clone_node = partial(self._replace_node, self._session._clone_node)
        # Other modes promise that certain tests share a worker. One worker for all keeps that.
        self._spread_own_tests = config.option.dist in ("load", "worksteal")
        self._own_tests_node: Node = None
        self._ids: Sequence[str] | None = None
        self._indexes: dict[str, int] = {}
        self._tests: dict[str, OwnTest] = {}
        self._queued: dict[Node, dict[int, Conclusion | None]] = {}
        self._collected: dict[str, Node] = {}
        self._enlisted: set[Node] = set()
        self._own_tests: deque[int] = deque()
        self._spacer: int | None = None
        self._before_spacer: dict[Node, int] = {}
        self._unassigned: list[tuple[Conclusion, str | None]] = []
        self._started = False
        self._is_measuring = False
        self._all_concluded = False

    @property
    def nodes(self) -> list[Node]:
        return list(self._queued)

    @property
    def collection_is_completed(self) -> bool:
        return self._started or len(self._collected) >= self._expected_nodes

    @property
    def tests_finished(self) -> bool:
        return self._all_concluded and not self._unassigned and not self._own_tests

    @property
    def has_pending(self) -> bool:
        return self._started

    def add_node(self, node: Node) -> None:
        self._queued[node] = {}

    def add_node_collection(
        self, node: Node, collection: Sequence[str], group_names: object = None
    ) -> None:
        if self._ids is None:
            self._ids = collection
            self._indexes = {nodeid: index for index, nodeid in enumerate(collection)}
        elif collection != self._ids:
            raise pytest.UsageError(
                "The workers collected different tests. Give each the same files and plugins."
            )
        self._collected[node.gateway.id] = node
        channel = self._channels[node].tests
        self._tests = pickle.loads(channel.receive())
        channel.setcallback(partial(self._pass_on, channel))

    def schedule(self) -> None:
        """Called when all workers have collected, and again for each replacement."""
        assert self._ids is not None
        if not self._started:
            self._started = True
            ours = self._measuring.begin(self._ids, self._tests, self._wake)
            self._own_tests.extend(i for i, nodeid in enumerate(self._ids) if nodeid not in ours)
            if ours:  # counted from the end, to tell it from that item's real turn
                self._spacer = self._indexes[min(ours)] - len(self._ids)
        for name, node in self._collected.items():
            if node not in self._enlisted:
                self._enlist(name, node)
        self._hand_out()

    def mark_test_complete(self, node: Node, item_index: int, duration: float = 0) -> None:
        if item_index != self._spacer:
            del self._queued[node][item_index]
        self._hand_out_own_tests()

    def mark_test_pending(self, item: str) -> None:
        self._own_tests.appendleft(self._indexes[item])
        self._hand_out_own_tests()

    def remove_node(self, node: Node) -> str | None:
        """Returns the user's test that a crash interrupted. An attempt's item goes elsewhere."""
        queued = self._queued.pop(node)
        self._collected.pop(node.gateway.id, None)
        if node in self._enlisted:
            for dispatcher in self._measuring.dispatchers.values():
                dispatcher.remove_worker(node.gateway.id)
        if node is self._own_tests_node:
            self._own_tests_node = None
        own_tests = [index for index, conclusion in queued.items() if conclusion is None]
        for conclusion in filter(None, queued.values()):
            self._take_back(conclusion, node)
        was_running = (
            len(queued) > 1 or node._shutdown_sent or self._before_spacer.get(node) in queued
        )
        crashed = None
        if own_tests and own_tests[0] == next(iter(queued)) and was_running:
            assert self._ids is not None
            crashed = self._ids[own_tests.pop(0)]
        self._own_tests.extendleft(reversed(own_tests))
        return crashed

    def _take_back(self, conclusion: Conclusion, node: Node) -> None:
        """An item that the lost worker began to report ends here, or JUnit would have it twice."""
        last = self._last_reports.get(node)
        if last is None or last.nodeid != node_id(conclusion.name):
            self._unassigned.append((conclusion, None))
            return
        reports = list(conclusion.reports())
        heard = [report.when for report in reports].index(last.when) + 1
        for report in reports[heard:]:
            self._session.worker_testreport(node, report)

    def _replace_node(self, clone: Callable[[Node], Node], node: Node) -> None:
        """xdist takes a machine that is gone for an internal error. The others can go on."""
        try:
            clone(node)
        except (HostNotFound, OSError, EOFError) as error:
            self._session.report_line(f"cannot replace {node.gateway.id}: {error!r}")
            self._expected_nodes -= 1
            if all(other is node or other.shutting_down for other in self._session._active_nodes):
                self._session.triggershutdown()
            elif self.collection_is_completed:
                self.schedule()

    def _enlist(self, name: str, node: Node) -> None:
        self._enlisted.add(node)
        self._channels[node].attempts.setcallback(partial(self._receive, name))
        for label, dispatcher in self._measuring.dispatchers.items():
            dispatcher.add_worker(name, partial(self._send, node, label))

    def _send(self, node: Node, label: str | None, message: ToWorker | list[Conclusion]) -> None:
        """One channel serves all models, so each message goes with its model's label."""
        with suppress(OSError):  # xdist is about to tell us that this worker is gone
            self._channels[node].attempts.send(pickle.dumps((label, message)))

    def _receive(self, worker: str, data: bytes) -> None:
        label, message = pickle.loads(data)
        self._measuring.dispatchers[label].receive(worker, message)

    def _pass_on(self, channel: Any, data: bytes) -> None:
        label, question = pickle.loads(data)

        def answered(answer: object) -> None:
            with suppress(OSError):
                channel.send(pickle.dumps((question.key, answer)))

        self._measuring.ask(label, question, answered)

    def _wake(self) -> None:
        # xdist asks `tests_finished` only after an event on its own queue.
        self._session.queue.put(("eai_news", {}))

    def _ready_nodes(self) -> list[Node]:
        return [node for node in self._collected.values() if not node.shutting_down]

    def _hand_out(self) -> None:
        self._all_concluded, conclusions = self._measuring.take_news()
        self._unassigned += conclusions
        self._hand_out_own_tests()
        # The user's tests stay together, so that their fixtures are set up once.
        if self._own_tests or not (ready := self._ready_nodes()):
            return
        batches: defaultdict[Node, list[Conclusion]] = defaultdict(list)
        for count, (conclusion, worker) in enumerate(self._unassigned):
            node = self._collected.get(worker or "")
            batches[node if node in ready else ready[count % len(ready)]].append(conclusion)
        self._unassigned = []
        for node, batch in batches.items():
            self._send(node, None, batch)
            self._queue(node, {self._indexes[node_id(c.name)]: c for c in batch})

    def _hand_out_own_tests(self) -> None:
        """Attempts start after the last of them, since a test may patch the clock or the network
        for its whole process."""
        if self._own_tests and (ready := self._ready_nodes()):
            self._queue_own_tests(ready)
        session = self._session
        if self._own_tests or self._is_measuring or session.shouldstop or session.shuttingdown:
            return
        testing = [node for node, items in self._queued.items() if items]
        if testing and self._spacer is not None:
            for node in testing:
                self._release_last_test(node, self._spacer)
        else:
            self._is_measuring = True
            self._measuring.start()

    def _queue_own_tests(self, ready: list[Node]) -> None:
        if not self._spread_own_tests:
            self._own_tests_node = self._own_tests_node or ready[0]
            ready = [node for node in ready if node is self._own_tests_node]
        for node in ready:
            while self._own_tests and len(self._queued[node]) < 2:
                self._queue(node, {self._own_tests.popleft(): None})

    def _release_last_test(self, node: Node, spacer: int) -> None:
        """With an attempt's item that has nothing to report yet."""
        last = next(reversed(self._queued[node]))
        if self._before_spacer.get(node) != last:
            self._before_spacer[node] = last
            with suppress(OSError):
                node.send_runtest_some([spacer])

    def _queue(self, node: Node, items: dict[int, Conclusion | None]) -> None:
        self._queued[node].update(items)
        with suppress(OSError):
            node.send_runtest_some(list(items))
