"""An item for each attempt and each probe. It reports a result that dispatch has obtained.

An attempt's item reports as its result comes. A probe's result is final only once the whole run is
summed up, so the session's finish reports it.
"""

import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pytest

from pytest_eai.records.attempt import AttemptKey, AttemptResult, Outcome
from pytest_eai.report.text import printable
from pytest_eai.store.codec import dumps

ROOT_ID = "eai"

# pytest keeps every item to the end. In a large run they then share these, which take 1 KB each.
_ALIKE_ONCE_RUN = (
    *("keywords", "own_markers", "extra_keyword_matches", "stash", "_store"),
    *("_report_sections", "user_properties"),
)
_MANY_ITEMS = 20_000


def node_id(name: str) -> str:
    return f"{ROOT_ID}::{name}"


def location(name: str) -> tuple[str, int, str]:
    return ROOT_ID, 0, name


def item_name(key: AttemptKey, label: str | None = None) -> str:
    return labelled(f"attempt[{printable(str(key))}]", label)


def labelled(name: str, label: str | None) -> str:
    """In a fleet, a case's name begins with its model: `verdict[MODEL/ENDPOINT]`."""
    return name.replace("[", f"[{printable(label)}/", 1) if label else name


def keyword(name: str) -> str:
    """Spells an item's name for -k, which takes no spaces, commas or quotes."""
    return re.sub(r"[^\w:+.\[\]/-]+", "-", name)


def reports_of(
    name: str,
    status: Literal["passed", "failure", "error", "skipped"],
    message: str,
    properties: Mapping[str, str],
    seconds: float,
    **attributes: object,
) -> Iterator[pytest.TestReport]:
    """Makes the reports of a case whose outcome is already known.

    `attributes` go on the deciding report. They cross from a worker, and stay out of JUnit.
    """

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


class StrictJUnit:
    """The schema of Jenkins's xUnit plugin allows no properties in a test case."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.nodeid.startswith(node_id("")):
            report.user_properties.clear()


@dataclass(frozen=True)
class Conclusion:
    """An attempt's result, ready to ride on a test report."""

    name: str
    encoded: str  # the AttemptResult, as ASCII JSON
    outcome: Outcome
    problem: str
    seconds: float
    label: str | None

    @classmethod
    def of(cls, result: AttemptResult, label: str | None) -> "Conclusion":
        name, problem = item_name(result.key, label), printable(result.problem)
        return cls(name, dumps(result), result.outcome, problem, result.seconds, label)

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


class ResultItem(pytest.Item):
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
        if isinstance(self.parent, Results) and len(self.parent.items) > _MANY_ITEMS:
            for name in _ALIKE_ONCE_RUN:
                setattr(self, name, getattr(self.parent.items[0], name))

    def reportinfo(self) -> tuple[str, int, str]:
        return location(self.name)


class Results(pytest.Collector):
    items: Sequence[ResultItem] = ()

    def collect(self) -> Sequence[ResultItem]:
        return self.items


class Collection:
    """Adds the items to the session, with no file behind them."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._items: dict[str, ResultItem] = {}

    def deliver(self, conclusion: Conclusion) -> ResultItem:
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
        if isinstance(item, ResultItem):
            item.runtest()
            return True
        if isinstance(nextitem, ResultItem):  # the user's last test, which ends their fixtures
            return item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return None

    def _collectors(self, session: pytest.Session) -> Iterator[Results]:
        if self.names:
            results = Results.from_parent(session, name=ROOT_ID, nodeid=ROOT_ID)
            # --lf finds an item by its id as parsed from text, so the id is given as text.
            self._items = {
                name: ResultItem.from_parent(results, name=name, nodeid=node_id(name))
                for name in self.names
            }
            results.items = list(self._items.values())
            for item in results.items:
                if item.name.startswith("probe["):
                    item.extra_keyword_matches.add(keyword(item.name))
            yield results
