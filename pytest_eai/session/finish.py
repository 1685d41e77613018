"""The session-finish hook: the summary, the reports, the saved reference and the exit status."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from pytest_eai.planning.options import Options
from pytest_eai.records.errors import ExitStatus, StoreError
from pytest_eai.records.run import REFERENCE, Run
from pytest_eai.records.summary import Decision, Summary
from pytest_eai.records.words import listed
from pytest_eai.report.details import missed_probes
from pytest_eai.report.junit import Case, probe_case, verdict_cases
from pytest_eai.report.text import one_line, printable
from pytest_eai.session.ending import exit_status, note_measured, status_of_gates, worst
from pytest_eai.session.final_message import next_command, overruling, store_option
from pytest_eai.session.items import labelled, location, node_id, reports_of
from pytest_eai.session.measuring import Measuring
from pytest_eai.session.model_run import ModelRun
from pytest_eai.session.options import remember_seed
from pytest_eai.session.outputs import Outputs
from pytest_eai.session.reporter import Reporter
from pytest_eai.session.terminal import terminal_of, write_block, write_sentence
from pytest_eai.store.references import write_reference

_GATE_CATEGORIES = {"passed": "gate passed", "failure": "gate failed", "error": "gate undecided"}


@dataclass(frozen=True)
class _Ending:
    part: ModelRun
    run: Run
    summary: Summary
    cases: list[Case]
    status: ExitStatus

    @property
    def is_whole(self) -> bool:
        if self.run.narrowed and self.run.suite.evals:
            results = (result for each in self.run.live for result in each.results)
            return all(result.outcome in ("correct", "wrong") for result in results)
        everyone = (self.summary.reference, *self.summary.endpoints)
        return not any(each and each.unfinished for each in everyone)

    @property
    def is_settled(self) -> bool:
        """A dead ungated endpoint holds no run open, or its verdict would stand for every later
        deploy."""
        gated = (each for each in self.summary.endpoints if each.gate != "off")
        is_decided = self.status != ExitStatus.UNDECIDED and not any(e.unfinished for e in gated)
        return self.is_whole or is_decided


class Finish:
    def __init__(self, options: Options, measuring: Measuring, reporter: Reporter) -> None:
        self._options = options
        self._measuring = measuring
        self._reporter = reporter
        self._outputs = Outputs()
        self._ran_to_the_end = False
        self._by_signal = False
        self._is_fleet = measuring.parts[0].label is not None
        self._summaries: list[Summary] = []
        self._closing_words: list[str] = []
        self._measured = ExitStatus.UNDECIDED
        self._failed_tests = 0
        self._saving: Decision | None = None
        self._is_resumable = False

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

        stopped = self._measuring.stop(self._reason_for_stopping(session))
        if session.exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        endings, folder = [], store_option(session.config, self._options.directory)
        for part, run in zip(self._measuring.parts, stopped, strict=True):
            self._reporter.report_the_rest(part)
            run = self._reporter.fill(run, part.label)
            summary = replace(self._measuring.with_examples(summarize(run), part), directory=folder)
            self._summaries.append(summary)
            endings.append(_Ending(part, run, summary, *self._verdicts(part, run, summary)))
        self._measured = worst(ending.status for ending in endings)
        self._failed_tests = session.testsfailed
        session.exitstatus = exit_status(session, self._measured, by_signal=self._by_signal)
        self._write_reports(session)
        if self._outputs.problems:
            self._withhold_a_pass(session)
        self._end_in_store(endings)

        for ending, summary in zip(endings, self._summaries, strict=True):
            label = ending.part.label
            if summary.seed is not None and ending.status == ExitStatus.FAILED:
                remember_seed(session.config, summary.seed)
            _log_cases(session, (replace(c, name=labelled(c.name, label)) for c in ending.cases))
            session.config.hook.pytest_eai_summary(summary=summary)

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_sessionfinish")
    def pytest_junit_on_a_full_disk(self, session: pytest.Session) -> Generator[None, None, None]:
        """pytest would end with a traceback and status 1, which reads as a failed gate."""
        try:
            yield
        except OSError as error:
            self._outputs.problems.append(f"pytest could not write a report: {error}")
            self._withhold_a_pass(session)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_sessionfinish")
    def pytest_after_its_own_last_line(
        self, session: pytest.Session
    ) -> Generator[None, None, None]:
        from pytest_eai.report.terminal import terminal_ending

        yield
        if self._summaries and (terminal := terminal_of(session.config)):
            summaries, resume = self._summaries, self._is_resumable
            command = next_command(session.config, self._measuring, summaries, resume=resume)
            write_block(terminal, terminal_ending(summaries, command, color=terminal.hasmarkup))

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(
        self, report: pytest.TestReport, config: pytest.Config
    ) -> tuple[str, str, str] | None:
        """Our own report tells each case's story, so pytest's list of failures leaves it out."""
        category, word = vars(report).get("eai_status", (None, ""))
        is_verbose = config.get_verbosity(pytest.Config.VERBOSITY_TEST_CASES) > 0
        return None if category is None else (category, "", word if is_verbose else "")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        from pytest_eai.report.terminal import terminal_report

        if self._summaries:
            color, whole = terminalreporter.hasmarkup, terminalreporter.verbosity > 0
            write_block(
                terminalreporter, terminal_report(self._summaries, color=color, whole=whole)
            )
        if not self._options.check.stored and terminalreporter.verbosity <= 0:
            # No `eai show` can give it later.
            probes = (p for s in self._summaries for e in s.endpoints for p in missed_probes(e))
            if curl := next((each.curl for each in probes if each.curl), None):
                terminalreporter.line(printable(f"To reproduce it: {curl}"))
        for problem in dict.fromkeys(self._outputs.problems):
            write_sentence(terminalreporter, problem, red=True)
        for words in self._closing_words:
            write_sentence(terminalreporter, words, bold=True)

    def _write_reports(self, session: pytest.Session) -> None:
        problems = self._outputs.problems
        said = overruling(session.exitstatus, self._measured, self._failed_tests, problems)
        self._summaries = [replace(s, overruled=said or self._saving) for s in self._summaries]
        self._outputs.write_reports(self._options, self._summaries, fleet=self._is_fleet)

    def _withhold_a_pass(self, session: pytest.Session) -> None:
        """A file is missing, so those that could be written must not say PASS."""
        if self._summaries and not session.exitstatus:
            session.exitstatus = ExitStatus.UNDECIDED
            note_measured(session.config, ExitStatus.UNDECIDED)
            self._write_reports(session)
        session.exitstatus = session.exitstatus or ExitStatus.UNDECIDED

    def _reason_for_stopping(self, session: pytest.Session) -> str:
        if self._ran_to_the_end:
            return "Too many workers crashed."
        if session.testsfailed and not self._by_signal:
            return "The run stopped at a failed test."
        return "The run was interrupted."

    def _verdicts(
        self, part: ModelRun, run: Run, summary: Summary
    ) -> tuple[list[Case], ExitStatus]:
        probes = [probe_case(summary, *key) for key in part.probes]
        if self._options.save_reference:
            cases, status = self._save_reference(self._options.save_reference, run)
            return [*probes, *cases], status
        status = status_of_gates(endpoint.gate for endpoint in summary.endpoints)
        return [*probes, *verdict_cases(summary)], status

    def _save_reference(self, path: Path, run: Run) -> tuple[list[Case], ExitStatus]:
        from pytest_eai.summary.summarize import reference_problem

        name = f"verdict[{REFERENCE}]"
        if not (problem := reference_problem(run)):
            with self._outputs.noting_problems():
                write_reference(path, run)
            problem = " ".join(self._outputs.problems)
        words = f"The reference was not saved. {problem}" if problem else f"Saved {path}"
        self._saving = Decision("undecided" if problem else "pass", words)
        case = Case(name, "error" if problem else "passed", one_line(words), {"gate": "off"})
        return [case], ExitStatus.UNDECIDED if problem else ExitStatus.PASSED

    def _end_in_store(self, endings: Sequence[_Ending]) -> None:
        """A run whose files could not be written stays open too: resuming writes them for free.
        So do all of a fleet's while one does, or resuming would pay for the others again."""
        from pytest_eai.summary.summarize import with_rulings

        is_settled = all(ending.is_settled for ending in endings)
        is_finished = self._ran_to_the_end and not self._outputs.problems and is_settled
        resumable, incomplete = [], []
        for ending in endings:
            log, dispatcher = ending.part.log, ending.part.dispatcher
            if log is None or dispatcher is None:
                continue
            if dispatcher.store_problem:
                self._outputs.problems.append(dispatcher.store_problem)
            try:
                log.end(with_rulings(ending.run, ending.summary), finished=is_finished)
            except StoreError as error:
                self._outputs.problems.append(str(error))
                if is_finished:
                    self._closing_words.append(
                        f"The reports stand, but the store has not kept the end of run {log.id}, "
                        "so it is listed as unfinished."
                    )
            self._closing_words += log.losses()
            if self._options.check.stored and not log.is_lost:
                resumable.append(log.id)
                if not ending.is_whole:
                    incomplete.append(log.id)
        if resumable and not is_finished:
            self._is_resumable = self._measured != ExitStatus.FAILED
            is_capped = any(each.out_of_tokens for ending in endings for each in ending.run.live)
            options = "--eai-resume and a higher --eai-tokens" if is_capped else "--eai-resume"
            self._closing_words.append(
                f"{_runs_are(resumable)} unfinished. Add {options} to the same command to go on: "
                "it sends only what is missing or errored."
            )
        elif incomplete:
            self._closing_words.append(
                f"{_runs_are(incomplete)} decided, so it is closed, though an ungated endpoint is "
                "incomplete. --eai-resume will start a new run."
            )


def _log_cases(session: pytest.Session, cases: Iterable[Case]) -> None:
    """Reports the probes and the verdicts, which are final only now."""
    should_fail, hook = session.shouldfail, session.config.hook
    for case in cases:
        place = {"nodeid": node_id(case.name), "location": location(case.name)}
        is_probe = case.name.startswith("probe[")
        if is_probe:
            status = "", case.properties["outcome"].upper()
            hook.pytest_runtest_logstart(**place)
        else:
            status = _category(case), ""
        for report in reports_of(
            case.name, case.status, case.message, case.properties, case.seconds, eai_status=status
        ):
            hook.pytest_runtest_logreport(report=report)
        if is_probe:
            hook.pytest_runtest_logfinish(**place)
    vars(session)["_shouldfail"] = should_fail  # -x has nothing left to stop


def _category(case: Case) -> str:
    """Gives every verdict a word in pytest's last line, which would else say that no tests ran."""
    if case.name.endswith(f"[{REFERENCE}]"):
        return "reference saved" if case.status == "passed" else "reference not saved"
    return "not gated" if case.properties["gate"] == "off" else _GATE_CATEGORIES[case.status]


def _runs_are(numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return f"Run {numbers[0]} is"
    return f"The fleet, runs {listed(map(str, numbers))}, is"
