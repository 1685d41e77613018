"""Runs BFCL's code on a model's arguments in a child process, where a limit can stop it."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_eai.records.values import JsonObject

CPU_SECONDS = 5.0  # an ordinary job takes a few milliseconds
# For a child that is stuck without computing. On Windows it is the only limit.
WALL_SECONDS = 60.0 if sys.platform == "win32" else 600.0


class Runaway(Exception):
    """The model's calls passed a limit. That counts against the attempt."""


class SandboxFault(RuntimeError):
    """The child failed for another reason. That is never the endpoint's loss."""


class Sandbox:
    """One child, started on first use and again after it dies. It ends when its input closes,
    and so with this process, however that ends."""

    def __init__(self, sources: Mapping[str, str], cpu_seconds: float = CPU_SECONDS) -> None:
        self._setup = {"sources": sources, "cpu_seconds": cpu_seconds}
        self._child: subprocess.Popen[bytes] | None = None
        # One thread keeps jobs in single file, and a cancelled attempt from leaving its answer
        # in the pipe for the next.
        self._thread = ThreadPoolExecutor(1, "eai-bfcl")

    async def run(self, job: str, **arguments: object) -> Any:
        """The result of the function of that name in `jobs`."""
        request = {"job": job, "arguments": arguments}
        answer = await asyncio.wrap_future(self._thread.submit(self._exchange, request))
        if "runaway" in answer:
            raise Runaway(answer["runaway"])
        if "fault" in answer:
            raise SandboxFault(f"BFCL's {job} raised {answer['fault']}")
        return answer["result"]

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._stop))
        self._thread.shutdown(wait=False)

    def _exchange(self, request: JsonObject) -> JsonObject:
        lines = [request]
        if self._child is None or self._child.poll() is not None:
            self._stop()
            self._child = _start_child()
            lines.insert(0, self._setup)
        child = self._child
        assert child.stdin is not None
        assert child.stdout is not None
        watchdog = threading.Timer(WALL_SECONDS, child.kill)
        watchdog.daemon = True
        watchdog.start()
        with suppress(OSError):  # a dead child shows as a missing answer
            child.stdin.writelines(f"{json.dumps(line)}\n".encode() for line in lines)
            child.stdin.flush()
        answer = child.stdout.readline()
        if answer.endswith(b"\n"):
            watchdog.cancel()
            return dict(json.loads(answer))
        status = child.wait()
        timed_out = _timed_out(status, watchdog)
        watchdog.cancel()
        if timed_out:
            return {"runaway": "ran too long"}
        raise SandboxFault(f"the process that runs BFCL's code ended with status {status}")

    def _stop(self) -> None:
        if self._child is not None:
            with suppress(OSError), self._child as child:
                child.kill()
            self._child = None


def _timed_out(status: int, watchdog: threading.Timer) -> bool:
    if sys.platform == "win32":
        watchdog.join(1)
        return not watchdog.is_alive()
    return status == -signal.SIGPROF


def _start_child() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-m", "pytest_eai.kinds.bfcl.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        # `-m` imports from the current folder, which must not be the user's.
        cwd=Path(__file__).parents[3],
        # Some results list a set or show a local time, and must read the same on every worker.
        env=os.environ | {"PYTHONHASHSEED": "0", "TZ": "UTC"},
        start_new_session=True,  # Ctrl-C is for the parent
    )
