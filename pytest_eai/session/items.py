"""An item for each attempt. It reports a result that dispatch has already obtained."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pytest

from pytest_eai.records.attempt import AttemptKey, Outcome
from pytest_eai.report.text import printable
from pytest_eai.session.reports import ROOT_ID, location, node_id, reports_of

# pytest keeps every item to the end. In a large run they then share these, which take 1 KB each.
_ALIKE_ONCE_RUN = (
    *("keywords", "own_markers", "extra_keyword_matches", "stash", "_store"),
    *("_report_sections", "user_properties"),
)
_MANY_ITEMS = 20_000


def item_name(key: AttemptKey, label: str | None = None) -> str:
    return labelled(f"attempt[{printable(str(key))}]", label)


def labelled(name: str, label: str | None) -> str:
    """In a fleet, a case's name begins with its model: `verdict[MODEL/ENDPOINT]`."""
    return name.replace("[", f"[{printable(label)}/", 1) if label else name


def selected_attempts(
    keys: Iterable[AttemptKey], node_ids: Iterable[str], label: str | None = None
) -> dict[str, AttemptKey]:
    """The attempts that -k and --deselect left among the collected ids, by those ids."""
    planned = {node_id(item_name(key, label)): key for key in keys}
    return {nodeid: planned[nodeid] for nodeid in node_ids if nodeid in planned}


@dataclass(frozen=True)
class Conclusion:
    """An attempt's result, ready to ride on a test report."""

    name: str
    encoded: str  # the AttemptResult, as ASCII JSON
    outcome: Outcome
    problem: str
    seconds: float
    label: str | None

    def reports(self) -> Iterator[pytest.TestReport]:
        """A wrong answer is a measurement, not a failed test."""
        return reports_of(
            self.name,
            "skipped" if self.outcome == "skipped" else "passed",
            self.problem or "not sent",
            {"outcome": self.outcome} | ({"problem": self.problem} if self.problem else {}),
            self.seconds,
            eai_result=self.encoded,
            eai_outcome=self.outcome,
            eai_label=self.label,
        )


class AttemptItem(pytest.Item):
    conclusion: Conclusion | None = None

    def runtest(self) -> None:
        if self.conclusion is None:  # it was sent only to let a worker start the test before it
            return
        hook, place = self.config.hook, location(self.name)
        hook.pytest_runtest_logstart(nodeid=self.nodeid, location=place)
        for report in self.conclusion.reports():
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=self.nodeid, location=place)
        self.conclusion = None
        if isinstance(self.parent, Attempts) and len(self.parent.items) > _MANY_ITEMS:
            for name in _ALIKE_ONCE_RUN:
                setattr(self, name, getattr(self.parent.items[0], name))

    def reportinfo(self) -> tuple[str, int, str]:
        return location(self.name)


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

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> object:
        """An attempt needs no set-up. pytest's own would write to the environment, which is not
        safe while the event loop's thread reads it."""
        if isinstance(item, AttemptItem):
            item.runtest()
            return True
        if isinstance(nextitem, AttemptItem):  # the user's last test, which ends their fixtures
            return item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return None

    def _collectors(self, session: pytest.Session) -> Iterator[Attempts]:
        if self.names:
            attempts = Attempts.from_parent(session, name=ROOT_ID, nodeid=ROOT_ID)
            self._items = {n: AttemptItem.from_parent(attempts, name=n) for n in self.names}
            attempts.items = list(self._items.values())
            yield attempts
