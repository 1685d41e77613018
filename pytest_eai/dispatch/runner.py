"""A worker's side of dispatch: runs the attempts that the controller starts, many at a time."""

import asyncio
import pickle
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from pytest_eai.dispatch.attempt import harness_failure, run_attempt
from pytest_eai.dispatch.background import TaskSet
from pytest_eai.dispatch.messages import (
    Finished,
    Halt,
    Pause,
    Proceed,
    RateLimited,
    Setup,
    Start,
    ToController,
    ToWorker,
)
from pytest_eai.kinds.base import Kind
from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.wire.client import Client

# How long replies that are already paid for may still arrive from an endpoint that was given up.
HALT_GRACE_SECONDS = 3.0


@dataclass
class _EndpointState:
    paused_until: float = 0.0
    halted: bool = False
    running: dict[AttemptKey, asyncio.Task[None]] = field(default_factory=dict)
    rate_limited: dict[AttemptKey, asyncio.Future[bool]] = field(default_factory=dict)
    idle: list[tuple[Client, "_SharedPacer"]] = field(default_factory=list)


class _SharedPacer:
    """Lets the controller decide when one slot's next request may go."""

    def __init__(
        self, key: AttemptKey, state: _EndpointState, send: Callable[[ToController], None]
    ) -> None:
        self.key = key
        self._state = state
        self._send = send

    async def ready(self) -> None:
        while (wait := self._state.paused_until - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if self._state.halted:
            raise asyncio.CancelledError

    async def rate_limited(self, wait: float, asked: bool) -> bool:
        answer = self._state.rate_limited[self.key] = asyncio.Future[bool]()
        self._send(RateLimited(self.key, wait, asked))
        try:
            return await answer
        finally:
            del self._state.rate_limited[self.key]


class Runner:
    """Every method runs on the event loop."""

    def __init__(self, kinds: Mapping[str, Kind], send: Callable[[ToController], None]) -> None:
        self._kinds = kinds
        self._send = send
        self._setup = Setup({}, {})
        self._adopted: set[str] = set()
        self._states: defaultdict[str, _EndpointState] = defaultdict(_EndpointState)
        self._attempts = TaskSet()
        self._closing = False

    def receive(self, message: ToWorker) -> None:
        if self._closing:
            return
        match message:
            case Setup():
                self._setup = message
            case Start(key):
                task = self._attempts.start(self._attempt(message))
                self._states[key.endpoint].running[key] = task
                task.add_done_callback(lambda _: self._ended(key))
            case Pause(endpoint, seconds):
                state = self._states[endpoint]
                state.paused_until = max(state.paused_until, time.monotonic() + seconds)
            case Proceed(key, progressing):
                answer = self._states[key.endpoint].rate_limited.get(key)
                if answer and not answer.done():
                    answer.set_result(progressing)
            case Halt(endpoint, await_replies):
                self._halt(self._states[endpoint], await_replies)

    async def close(self) -> None:
        """Its attempts keep their slots. Ctrl-C may reach a worker first, and the controller
        would fill a freed slot with a request that nobody hears out."""
        self._closing = True
        await self._attempts.cancel()
        for state in self._states.values():
            while state.idle:
                await state.idle.pop()[0].aclose()
        while self._adopted:
            await self._kinds[self._adopted.pop()].close()

    async def _attempt(self, start: Start) -> None:
        try:
            finished = await self._run_in_slot(start)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # the controller waits for a result, whatever happens
            problem = harness_failure(error, "pytest-eai").message
            finished = Finished(
                AttemptResult(start.key, "ungraded", cause="harness", problem=problem)
            )
        self._send(finished)

    async def _run_in_slot(self, start: Start) -> Finished:
        kind = self._kinds[start.kind]
        if start.kind not in self._adopted:
            kind.adopt(pickle.loads(self._setup.kind_states[start.kind]))
            self._adopted.add(start.kind)
        state = self._states[start.key.endpoint]
        client, pacer = state.idle.pop() if state.idle else self._new_slot(start, state)
        pacer.key = start.key
        try:
            return await run_attempt(start, kind, client)
        finally:
            state.idle.append((client, pacer))

    def _new_slot(self, start: Start, state: _EndpointState) -> tuple[Client, _SharedPacer]:
        """A client for each slot, since one shared pool costs CPU by the square of its size."""
        pacer = _SharedPacer(start.key, state, self._send)
        return Client(self._setup.endpoints[start.key.endpoint], start.settings, pacer), pacer

    def _ended(self, key: AttemptKey) -> None:
        if self._states[key.endpoint].running.pop(key).cancelled() and not self._closing:
            self._send(Finished(AttemptResult(key, "skipped")))

    def _halt(self, state: _EndpointState, await_replies: bool) -> None:
        state.halted = True
        for key, task in state.running.items():
            if key in state.rate_limited:
                task.cancel()
            elif not await_replies:
                asyncio.get_running_loop().call_later(HALT_GRACE_SECONDS, task.cancel)
