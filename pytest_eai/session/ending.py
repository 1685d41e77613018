"""How a session ends: signals, usage errors and the exit status."""

import signal
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager

import pytest

from pytest_eai.records.errors import EaiError, ExitStatus
from pytest_eai.records.summary import Gate
from pytest_eai.report.text import printable

SECONDS_TO_FINISH = 15.0

_MEASURED = pytest.StashKey[ExitStatus]()


class Signals:
    """Takes SIGTERM, with which CI runners end a job, for Ctrl-C. Runners and `timeout` send
    several, so the session gets time to write its reports before another one counts."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._deaf_until = 0.0
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                cleanup.callback(signal.signal, number, signal.signal(number, self._interrupt))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        self._deaf_until = time.monotonic() + SECONDS_TO_FINISH
        yield

    def _interrupt(self, *_: object) -> None:
        if (now := time.monotonic()) >= self._deaf_until:
            self._deaf_until = now + SECONDS_TO_FINISH
            raise KeyboardInterrupt


def status_of_gates(gates: Iterable[Gate]) -> ExitStatus:
    found = set(gates) - {"off"}
    if "fail" in found:
        return ExitStatus.FAILED
    return ExitStatus.PASSED if found == {"pass"} else ExitStatus.UNDECIDED


def worst(statuses: Iterable[ExitStatus]) -> ExitStatus:
    return max(statuses, key=[ExitStatus.PASSED, ExitStatus.UNDECIDED, ExitStatus.FAILED].index)


def exit_status(session: pytest.Session, measured: ExitStatus, *, by_signal: bool) -> int:
    """Ask before the verdicts are logged, while the only failures are the user's own tests."""
    note_measured(session.config, measured)
    if session.exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
        return session.exitstatus
    # pytest and xdist also call it an interruption when -x or a collection error ends the session.
    if by_signal or (session.exitstatus == pytest.ExitCode.INTERRUPTED and not session.testsfailed):
        return ExitStatus.INTERRUPTED
    return ExitStatus.FAILED if session.testsfailed else measured


def note_measured(config: pytest.Config, status: ExitStatus) -> None:
    config.stash[_MEASURED] = status


def last_word(config: pytest.Config, status: object) -> object:
    """Other plugins may end the session early, or change its status. None may make it a pass."""
    return status or config.stash.get(_MEASURED, ExitStatus.UNDECIDED)


@contextmanager
def as_usage_errors() -> Iterator[None]:
    """Gives our errors as pytest's: one message, no traceback, exit status 4."""
    try:
        yield
    except EaiError as error:
        raise pytest.UsageError("\n".join(map(printable, str(error).split("\n")))) from None
