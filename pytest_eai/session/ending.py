"""How a session ends: signals, and the exit status."""

import signal
import threading
from collections.abc import Iterable
from contextlib import ExitStack

import pytest

from pytest_eai.records.errors import ExitStatus
from pytest_eai.records.summary import Gate


def treat_sigterm_as_ctrl_c(cleanup: ExitStack) -> None:
    """CI runners end a job that way."""
    if threading.current_thread() is threading.main_thread():
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        cleanup.callback(signal.signal, signal.SIGTERM, previous)


def status_of_gates(gates: Iterable[Gate]) -> ExitStatus:
    found = set(gates) - {"off"}
    if "fail" in found:
        return ExitStatus.FAILED
    return ExitStatus.PASSED if found == {"pass"} else ExitStatus.UNDECIDED


def exit_status(session: pytest.Session, measured: ExitStatus, *, by_signal: bool) -> int:
    """Ask before the verdicts are logged, while the only failures are the user's own tests."""
    if session.exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
        return session.exitstatus
    # pytest and xdist also call it an interruption when -x or a collection error ends the session.
    if by_signal or (session.exitstatus == pytest.ExitCode.INTERRUPTED and not session.testsfailed):
        return ExitStatus.INTERRUPTED
    return ExitStatus.FAILED if session.testsfailed else measured
