"""An item for each attempt. It reports a result that dispatch has already obtained."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pytest

from pytest_eai.records.attempt import AttemptKey
from pytest_eai.report.text import printable

ROOT_ID = "eai"


def item_name(key: AttemptKey) -> str:
    return f"attempt[{printable(str(key))}]"


def node_id(name: str) -> str:
    return f"{ROOT_ID}::{name}"


def selected_attempts(keys: Iterable[AttemptKey], node_ids: Iterable[str]) -> dict[str, AttemptKey]:
    """The attempts that -k and --deselect left among the collected ids, by those ids."""
    planned = {node_id(item_name(key)): key for key in keys}
    return {nodeid: planned[nodeid] for nodeid in node_ids if nodeid in planned}


@dataclass(frozen=True)
class Conclusion:
    """An attempt's result, ready to ride on a test report."""

    name: str
    encoded: str  # the AttemptResult, as ASCII JSON
    properties: dict[str, str]
    seconds: float
    skip_reason: str | None

    @property
    def report_fields(self) -> dict[str, str]:
        """As attributes of a report they cross to the controller, and stay out of JUnit."""
        return {"eai_result": self.encoded, "eai_outcome": self.properties["outcome"]}


class AttemptItem(pytest.Item):
    conclusion: Conclusion | None = None

    def runtest(self) -> None:
        """A wrong answer is a measurement, not a failed test."""
        assert self.conclusion is not None, "an attempt's item ran before its attempt"
        self.user_properties[:] = self.conclusion.properties.items()
        if self.conclusion.skip_reason is not None:
            pytest.skip(self.conclusion.skip_reason)

    def reportinfo(self) -> tuple[str, int, str]:
        return ROOT_ID, 0, self.name


class Attempts(pytest.Collector):
    items: Sequence[AttemptItem] = ()

    def collect(self) -> Sequence[AttemptItem]:
        return self.items


class Collection:
    """Adds the items to the session, with no file behind them."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._items: dict[str, AttemptItem] = {}

    def deliver(self, conclusion: Conclusion) -> AttemptItem:
        item = self._items[conclusion.name]
        item.conclusion = conclusion
        return item

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result = [*report.result, *self._collectors(collector)]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        config = session.config
        if config.args_source != pytest.Config.ArgsSource.ARGS:
            config.args = []  # the user's own tests run only if paths are given
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if isinstance(item, AttemptItem) and item.conclusion and report.when == "call":
            report.duration = item.conclusion.seconds
            vars(report).update(item.conclusion.report_fields)
            item.conclusion = None
        return report

    def _collectors(self, session: pytest.Session) -> Iterator[Attempts]:
        if self.names:
            attempts = Attempts.from_parent(session, name=ROOT_ID, nodeid=ROOT_ID)
            self._items = {n: AttemptItem.from_parent(attempts, name=n) for n in self.names}
            attempts.items = list(self._items.values())
            yield attempts
