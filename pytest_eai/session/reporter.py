"""The reporter hook: gathers the attempts' results from their test reports."""

from collections.abc import Sequence
from dataclasses import replace

import pytest

from pytest_eai.records.attempt import NOT_NEEDED, AttemptKey, AttemptResult
from pytest_eai.records.run import Measurement, Run
from pytest_eai.session.items import Conclusion, node_id
from pytest_eai.session.model_run import ModelRun
from pytest_eai.store.codec import loads

_COLORS = {"correct": "green", "errored": "red"}
_GRADED = "attempts graded"
_ATTEMPTS = node_id("attempt[")
_KEPT_REPORTS = 2000  # of each outcome. The terminal would keep them all, at 4 KB an attempt


class Reporter:
    def __init__(self, config: pytest.Config, parts: Sequence[ModelRun]) -> None:
        self._config = config
        self._parts = {part.label: part for part in parts}
        self._results: dict[str | None, dict[AttemptKey, AttemptResult]] = {
            part.label: {} for part in parts
        }
        self._half_reported: dict[str, object] = {}  # the worker, by item

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup":
            self._half_reported[report.nodeid] = vars(report).get("node")
        elif report.when == "teardown":
            self._half_reported.pop(report.nodeid, None)
        if encoded := vars(report).get("eai_result"):
            result, label = loads(AttemptResult, encoded), vars(report)["eai_label"]
            if dispatcher := self._parts[label].dispatcher:  # one copy of each is enough
                result = dispatcher.concluded.get(result.key, result)
            self._results[label][result.key] = result
            model = self._parts[label].plan.run.model
            self._config.hook.pytest_eai_attempt(result=result, model=model)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        """Past the first ones, the terminal needs only to count reports, so one stands for all."""
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal and nodeid.startswith(_ATTEMPTS) and self._config.option.durations is None:
            for category in ("", _GRADED, "skipped"):
                reports = terminal.stats.get(category, [])
                for n in range(max(_KEPT_REPORTS, len(reports) - 3), len(reports)):
                    if reports[n].nodeid == nodeid:
                        reports[n] = reports[_KEPT_REPORTS]

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> object:
        """Counts right and wrong answers as one, since pytest adds up all sides. Only -v prints a
        line for each attempt: progress has its own."""
        if not (outcome := vars(report).get("eai_outcome")):
            return None
        is_needless = str(dict(report.user_properties).get("problem")).startswith(NOT_NEEDED)
        is_of_a_pool = self._parts[vars(report)["eai_label"]].plan.is_sampled
        if outcome == "skipped" and (is_needless or is_of_a_pool):
            return "", "", ""
        category = _GRADED if outcome in ("correct", "wrong") else outcome
        if self._config.get_verbosity(pytest.Config.VERBOSITY_TEST_CASES) <= 0:
            return category, "", ""
        return category, "", (outcome.upper(), {_COLORS.get(outcome, "yellow"): True})

    def report_the_rest(self, part: ModelRun) -> None:
        """Those that no item reported, because the session was cut short."""
        concluded = part.dispatcher.concluded if part.dispatcher else {}
        for result in concluded.values():
            if result.key not in self._results[part.label]:
                conclusion = Conclusion.of(result, part.label)
                worker = self._half_reported.get(node_id(conclusion.name))
                for report in conclusion.reports():
                    if worker:  # or JUnit would open a second case
                        vars(report)["node"] = worker
                    self._config.hook.pytest_runtest_logreport(report=report)
                self.pytest_runtest_logfinish(node_id(conclusion.name))

    def fill(self, run: Run, label: str | None) -> Run:
        results = self._results[label]
        return replace(
            run,
            reference=run.reference and _filled(run.reference, results),
            endpoints=tuple(_filled(endpoint, results) for endpoint in run.endpoints),
        )


def _filled(measurement: Measurement, reported: dict[AttemptKey, AttemptResult]) -> Measurement:
    if measurement.saved_in:
        return measurement
    own = sorted(key for key in reported if key.endpoint == measurement.name)
    results = tuple(reported[key] for key in own)
    ends = [result.ended for result in results if result.ended]
    return replace(measurement, results=results, date=max(ends, default=measurement.date))
