"""--eai-preflight: runs the checks in place of the attempts."""

from collections.abc import Generator, Mapping
from contextlib import closing

import pytest

from pytest_eai.checks.preflight.run import run_preflight
from pytest_eai.config.targets import Targets
from pytest_eai.dispatch.background import BackgroundLoop
from pytest_eai.kinds.base import Kind
from pytest_eai.kinds.loading import kind_of
from pytest_eai.planning.options import Options
from pytest_eai.planning.planner import chosen_evals
from pytest_eai.planning.targets import concurrency_at
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.probes import ProbedEndpoint
from pytest_eai.report.junit import preflight_cases, preflight_gate
from pytest_eai.report.preflight import preflight_report
from pytest_eai.session.cases import log_cases
from pytest_eai.session.ending import exit_status, status_of_gates
from pytest_eai.session.terminal import terminal_of, write_block, write_sentence


class Preflight:
    def __init__(self, options: Options, targets: Targets, kinds: Mapping[str, Kind]) -> None:
        self._options = options
        self._targets = targets
        self._longest_prompt = max(
            kind_of(spec, kinds).longest_prompt_tokens(spec)
            for spec in chosen_evals(targets.suite, options.evals).evals
        )
        self._results: tuple[ProbedEndpoint, ...] = ()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if terminal := terminal_of(session.config):
            names = ", ".join(endpoint.name for endpoint in self._targets.endpoints)
            write_sentence(terminal, f"preflight of {names}: about a minute")
            terminal.flush()
        with closing(BackgroundLoop()) as background:  # so that a signal never lands in a check
            self._results = background.submit(self._check()).result()
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        status = status_of_gates(map(preflight_gate, self._results))
        session.exitstatus = exit_status(session, status, by_signal=False)
        log_cases(session, preflight_cases(self._results))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._results:
            text = preflight_report(self._results, color=terminalreporter.hasmarkup)
            write_block(terminalreporter, text)

    async def _check(self) -> tuple[ProbedEndpoint, ...]:
        targets = self._targets
        reference = targets.reference if isinstance(targets.reference, Endpoint) else None
        everyone = filter(None, (reference, *targets.endpoints))
        return await run_preflight(
            targets.endpoints,
            reference,
            targets.profile,
            longest_prompt_tokens=self._longest_prompt,
            concurrency=min(concurrency_at(endpoint, self._options) for endpoint in everyone),
            body_dir=self._options.directory / "preflight",
        )
