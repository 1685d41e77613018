"""The reporter hook: gathers the attempts' results from their test reports."""

from collections.abc import Iterable
from dataclasses import replace

import pytest

from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.records.run import Measurement, Run
from pytest_eai.report.text import printable
from pytest_eai.session.items import Conclusion, item_name
from pytest_eai.session.reports import node_id
from pytest_eai.store.codec import dumps, loads

_COLORS = {"correct": "green", "errored": "red"}


def conclusion_of(result: AttemptResult) -> Conclusion:
    name, problem = item_name(result.key), printable(result.problem)
    return Conclusion(name, dumps(result), result.outcome, problem, result.seconds)


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.results: dict[AttemptKey, AttemptResult] = {}
        self._half_reported: dict[str, object] = {}  # the worker, by item

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self._half_reported[report.nodeid] = vars(report).get("node")
        elif report.when == "teardown":
            self._half_reported.pop(report.nodeid, None)
        if encoded := vars(report).get("eai_result"):
            result = loads(AttemptResult, encoded)
            # A worker that crashed may have reported an item that then went to another.
            if result.key not in self.results:
                self.results[result.key] = result
                self._config.hook.pytest_eai_attempt(result=result)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> object:
        """Counts attempts by outcome. Only -v prints a line for each: progress has its own."""
        if not (outcome := vars(report).get("eai_outcome")):
            return None
        if self._config.get_verbosity(pytest.Config.VERBOSITY_TEST_CASES) <= 0:
            return outcome, "", ""
        return outcome, "", (outcome.upper(), {_COLORS.get(outcome, "yellow"): True})

    def report_the_rest(self, results: Iterable[AttemptResult]) -> None:
        """Those that no item reported, because the session was cut short."""
        for result in results:
            if result.key not in self.results:
                conclusion = conclusion_of(result)
                worker = self._half_reported.get(node_id(conclusion.name))
                for report in conclusion.reports():
                    if worker:  # or JUnit would open a second case
                        vars(report)["node"] = worker
                    self._config.hook.pytest_runtest_logreport(report=report)

    def fill(self, run: Run) -> Run:
        return replace(
            run,
            reference=run.reference and self._filled(run.reference),
            endpoints=tuple(map(self._filled, run.endpoints)),
        )

    def _filled(self, measurement: Measurement) -> Measurement:
        if measurement.saved_in:
            return measurement
        results = tuple(
            self.results[key] for key in sorted(self.results) if key.endpoint == measurement.name
        )
        ends = [result.ended for result in results if result.ended]
        return replace(measurement, results=results, date=max(ends, default=measurement.date))
