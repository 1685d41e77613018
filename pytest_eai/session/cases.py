"""Test cases that no item stands behind: verdicts and probes."""

from collections.abc import Iterable

import pytest

from pytest_eai.report.junit import Case
from pytest_eai.session.reports import node_id, reports_of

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
        category = _GATE_CATEGORIES[case.status] if is_gate else ""
        for report in reports_of(
            case.name,
            case.status,
            case.message,
            case.properties,
            case.seconds,
            eai_category=category,
        ):
            session.config.hook.pytest_runtest_logreport(report=report)
    vars(session)["_shouldfail"] = should_fail  # -x has nothing left to stop
