"""The two ways to send nothing: --collect-only and --eai-plan."""

import pytest

from pytest_eai.planning.plan import Plan
from pytest_eai.records.errors import ExitStatus
from pytest_eai.session.ending import note_measured
from pytest_eai.session.items import selected_attempts
from pytest_eai.session.terminal import write_block, write_sentence


class CollectingOnly:
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        note_measured(session.config, ExitStatus.PASSED)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        write_sentence(terminalreporter, "--collect-only sends nothing and gates nothing.")


class Forecasting:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        selected = selected_attempts(self._plan.attempts(), (i.nodeid for i in session.items))
        self._plan = self._plan.limited_to(set(selected.values()))
        return True

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        note_measured(session.config, ExitStatus.PASSED)
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = ExitStatus.UNDECIDED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from pytest_eai.planning.forecast import make_forecast
        from pytest_eai.report.forecast import forecast_report

        text = forecast_report(make_forecast(self._plan), color=terminalreporter.hasmarkup)
        write_block(terminalreporter, text)
