"""The session-finish hook: the summary, the reports, the saved reference and the exit status."""

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_eai.planning.options import Options
from pytest_eai.records.errors import ExitStatus
from pytest_eai.records.run import REFERENCE, Run
from pytest_eai.records.summary import Summary
from pytest_eai.report.junit import Case, probe_cases, verdict_cases
from pytest_eai.report.text import one_line
from pytest_eai.session.cases import log_cases
from pytest_eai.session.ending import exit_status, status_of_gates
from pytest_eai.session.measuring import Measuring
from pytest_eai.session.outputs import Outputs
from pytest_eai.session.reporter import Reporter
from pytest_eai.session.terminal import write_block, write_sentence


class Finish:
    def __init__(self, options: Options, measuring: Measuring, reporter: Reporter) -> None:
        self._options = options
        self._measuring = measuring
        self._reporter = reporter
        self._outputs = Outputs()
        self._ran_to_the_end = False
        self._by_signal = False
        self._summary: Summary | None = None
        self._closing_words: list[str] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            result = yield
        except KeyboardInterrupt as interruption:
            if type(interruption) is not KeyboardInterrupt:  # pytest's and xdist's own stops
                raise
            self._by_signal = True
            # pytest would point at the line that happened to be running, as if at a fault.
            raise session.Interrupted("by a signal") from None
        self._ran_to_the_end = True
        return result

    # JUnit is written in this hook too, and must come after the verdict cases.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from pytest_eai.summary.summarize import summarize

        run = self._measuring.stop(self._reason_for_stopping(session))
        if session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        self._reporter.report_the_rest(self._measuring.results)
        run = self._reporter.fill(run)
        summary = self._summary = summarize(run)

        if self._options.save_reference:
            cases, status = self._save_reference(self._options.save_reference, run)
        else:
            cases = [*probe_cases(summary), *verdict_cases(summary)]
            status = status_of_gates(endpoint.gate for endpoint in summary.endpoints)
        self._outputs.write_reports(self._options, summary)
        if self._outputs.problems and status == ExitStatus.PASSED:
            status = ExitStatus.UNDECIDED
        self._end_in_store(run, summary, status)

        session.exitstatus = exit_status(session, status, by_signal=self._by_signal)
        log_cases(session, cases)
        session.config.hook.pytest_eai_summary(summary=summary)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_sessionfinish")
    def pytest_junit_on_a_full_disk(self, session: pytest.Session) -> Generator[None, None, None]:
        """pytest would end with a traceback and status 1, which reads as a failed gate."""
        try:
            yield
        except OSError as error:
            self._outputs.problems.append(f"pytest could not write a report: {error}")
            session.exitstatus = session.exitstatus or ExitStatus.UNDECIDED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from pytest_eai.report.terminal import terminal_report

        if self._summary:
            color = terminalreporter.hasmarkup
            write_block(terminalreporter, terminal_report(self._summary, color=color))
        for problem in dict.fromkeys(self._outputs.problems):
            write_sentence(terminalreporter, problem, red=True)
        for words in self._closing_words:
            write_sentence(terminalreporter, words, bold=True)

    def _reason_for_stopping(self, session: pytest.Session) -> str:
        if self._ran_to_the_end:
            return "Too many workers crashed."
        if session.testsfailed and not self._by_signal:
            return "The run stopped at a failed test."
        return "The run was interrupted."

    def _save_reference(self, path: Path, run: Run) -> tuple[list[Case], ExitStatus]:
        name = f"verdict[{REFERENCE}]"
        if not (problem := self._options.check.reference_problem(run)):
            self._outputs.write_reference(path, run)
            problem = " ".join(self._outputs.problems)
        words = f"The reference was not saved. {problem}" if problem else f"Saved {path}"
        self._closing_words.append(words)
        case = Case(name, "error" if problem else "passed", one_line(words), {"gate": "off"})
        return [case], ExitStatus.UNDECIDED if problem else ExitStatus.PASSED

    def _end_in_store(self, run: Run, summary: Summary, status: ExitStatus) -> None:
        """A run whose files could not be written stays open too: resuming writes them for free.
        A dead ungated endpoint holds none open, or its verdict would stand for every later deploy.
        """
        if self._measuring.log is None:
            return
        if problem := self._measuring.store_problem:
            self._outputs.problems.append(problem)
        is_whole = self._is_whole(run, summary)
        is_settled = is_whole or (status != ExitStatus.UNDECIDED and _gated_are_whole(summary))
        is_finished = self._ran_to_the_end and not self._outputs.problems and is_settled
        with self._outputs.noting_problems():
            self._measuring.log.end(run, finished=is_finished)
        if not run.suite.evals:  # with no attempts, there is little to resume
            return
        name = f"Run {self._measuring.log.id}"
        if not is_finished:
            self._closing_words.append(
                f"{name} is unfinished. Add --eai-resume to the same command to go on: "
                "it sends only what is missing or errored."
            )
        elif not is_whole:
            self._closing_words.append(
                f"{name} is decided, so it is closed, though an ungated endpoint is incomplete. "
                "--eai-resume will start a new run."
            )

    def _is_whole(self, run: Run, summary: Summary) -> bool:
        if run.narrowed:
            return all(r.outcome in ("correct", "wrong") for r in self._reporter.results.values())
        return not any(part and part.unfinished for part in (summary.reference, *summary.endpoints))


def _gated_are_whole(summary: Summary) -> bool:
    return not any(each.unfinished for each in summary.endpoints if each.gate != "off")
