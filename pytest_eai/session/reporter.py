"""The reporter hook: gathers the attempts' results from their test reports."""

from dataclasses import replace

import pytest

from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.records.run import Measurement, Run
from pytest_eai.report.text import printable
from pytest_eai.session.items import Conclusion, item_name
from pytest_eai.store.codec import dumps, loads

_COLORS = {"correct": "green", "errored": "red"}


def conclusion_of(result: AttemptResult) -> Conclusion:
    problem = printable(result.problem)
    properties = {"outcome": result.outcome} | ({"problem": problem} if problem else {})
    skip_reason = (problem or "not sent") if result.outcome == "skipped" else None
    return Conclusion(item_name(result.key), dumps(result), properties, result.seconds, skip_reason)


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.results: dict[AttemptKey, AttemptResult] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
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
