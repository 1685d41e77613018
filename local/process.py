"""Server processes on loopback that never outlive their `with` block."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

import httpx

from pytest_eai.records.errors import EaiError, ExitStatus

START_SECONDS = 600
LOG_TAIL_CHARS = 2000


class MissingProgram(EaiError):
    """A server is not installed. The message says how to install it."""


def find_program(name: str, how_to_install: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise MissingProgram(f"{name} is not on PATH. {how_to_install}")
    return path


def run_program(command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        raise EaiError(f"`{' '.join(command)}` failed:\n{done.stderr[-LOG_TAIL_CHARS:]}")
    return done.stdout


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


@contextmanager
def serving(
    command: Sequence[str], ready_url: str, env: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Run a server until the block ends. The block starts once `ready_url` answers."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        # In a group of its own, the server misses Ctrl-C and can be ended with all its children.
        server = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
        try:
            if not _becomes_ready(server, ready_url):
                log.seek(0)
                raise EaiError(f"{command[0]} did not start:\n{log.read()[-LOG_TAIL_CHARS:]}")
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def _becomes_ready(server: "subprocess.Popen[bytes]", url: str) -> bool:
    deadline = time.monotonic() + START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(url).is_success:
                    return True
            time.sleep(0.2)
    return False


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Let termination end the process as Ctrl-C does, so that `with` blocks stop their servers."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def run_command(main: Callable[[], int]) -> NoReturn:
    """Exit with `main`'s status, or with one message if it fails or is interrupted."""
    try:
        with unwinding_on_signals():
            sys.exit(main())
    except EaiError as error:
        print(error, file=sys.stderr)
        sys.exit(ExitStatus.USAGE)
    except KeyboardInterrupt:
        print("Interrupted. The servers are stopped.", file=sys.stderr)
        sys.exit(ExitStatus.INTERRUPTED)
