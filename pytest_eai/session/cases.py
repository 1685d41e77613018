"""Test cases that no item stands behind: verdicts, checks, and results that no worker reported."""

from collections.abc import Iterable
from typing import Any, Literal

import pytest

from pytest_eai.report.junit import Case
from pytest_eai.session.items import ROOT_ID, Conclusion, node_id

_GATE_CATEGORIES = {"passed": "gate passed", "failure": "gate failed", "error": "gate undecided"}


class CaseStatus:
    """Our own report tells each case's story, so pytest's list of failures need not repeat it."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        category = vars(report).get("eai_category")
        return None if category is None else (category, "", "")


class StrictJUnit:
    """The schema of Jenkins's xUnit plugin allows no properties in a test case."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.nodeid.startswith(node_id("")):
            report.user_properties.clear()


def log_cases(session: pytest.Session, cases: Iterable[Case]) -> None:
    should_fail = session.shouldfail
    for case in cases:
        is_gate = case.name.startswith("verdict") and case.properties.get("gate") != "off"
        _log(session.config, case, eai_category=_GATE_CATEGORIES[case.status] if is_gate else "")
    vars(session)["_shouldfail"] = should_fail  # -x has nothing left to stop


def log_conclusion(config: pytest.Config, conclusion: Conclusion) -> None:
    status: Literal["passed", "skipped"] = "skipped" if conclusion.skip_reason else "passed"
    message = conclusion.skip_reason or ""
    case = Case(conclusion.name, status, message, conclusion.properties, conclusion.seconds)
    _log(config, case, **conclusion.report_fields)


def _log(config: pytest.Config, case: Case, **extra: str) -> None:
    def phase(when: Literal["setup", "call", "teardown"], **fields: Any) -> None:
        fields = {"outcome": "passed", "longrepr": None} | fields
        report = pytest.TestReport(
            node_id(case.name),
            (ROOT_ID, 0, case.name),
            {},
            when=when,
            user_properties=case.properties.items(),
            **fields,
        )
        config.hook.pytest_runtest_logreport(report=report)

    failed: dict[str, Any] = {"outcome": "failed", "longrepr": case.message}
    if case.status == "error":
        phase("setup", **failed, **extra)  # JUnit has <error> for a failure outside the call
    else:
        skipped: dict[str, Any] = {"outcome": "skipped", "longrepr": (ROOT_ID, 0, case.message)}
        outcome = (
            failed if case.status == "failure" else skipped if case.status == "skipped" else {}
        )
        phase("setup")
        phase("call", duration=case.seconds, **outcome, **extra)
    phase("teardown")
