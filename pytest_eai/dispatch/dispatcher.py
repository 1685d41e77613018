"""The controller's side of dispatch, as the main thread sees it."""

import asyncio
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from pytest_eai.dispatch.background import BackgroundLoop, TaskSet
from pytest_eai.dispatch.budget import Account, Budget
from pytest_eai.dispatch.endpoint_run import EndpointRun
from pytest_eai.dispatch.messages import Answer, Question, Setup, ToController, ToWorker
from pytest_eai.dispatch.progress import Progress
from pytest_eai.dispatch.result_recorder import ResultRecorder
from pytest_eai.dispatch.runner import Runner
from pytest_eai.dispatch.workers import Workers
from pytest_eai.kinds.base import Kind
from pytest_eai.planning.plan import Plan
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.errors import UsageError
from pytest_eai.records.probes import ProbeResult
from pytest_eai.records.run import REFERENCE, Measurement, Run
from pytest_eai.stages.base import LiveRun, Stopped
from pytest_eai.stages.loop import run_stages
from pytest_eai.store.run_log import RunLog

if TYPE_CHECKING:
    from pytest_eai.judge.client import Judge

# Results are handed on in batches, since every wake-up of pytest's thread costs CPU.
TICK_SECONDS = 0.25


class Dispatcher:
    """Runs the plan on the background loop. Its public methods are for other threads.

    `wake` is called, on that loop, when there are new results or progress, or the run is over.
    """

    def __init__(
        self,
        plan: Plan,
        log: RunLog,
        background: BackgroundLoop,
        *,
        judge: "Judge | None",
        budget: Budget | None,
        wake: Callable[[], None],
    ) -> None:
        self._plan = plan = replace(
            plan, run=replace(plan.run, seed=log.seed, sittings=log.sittings)
        )
        self._background = background
        self._wake = wake
        self._kinds = {kind.name: kind for kind in plan.kinds.values()}
        self._workers = Workers(
            Setup(
                {target.endpoint.name: target.endpoint for target in plan.targets},
                {name: _pickled_state(kind) for name, kind in self._kinds.items()},
            )
        )
        self._budget = budget or Budget()
        judge_account = Account([(self._budget, plan.run.judge_price)])
        self._recorder = ResultRecorder(log, judge, judge_account, plan, self._announce)
        self.concluded = self._recorder.concluded  # every attempt's result, once it is stopped
        self._endpoints = {
            target.endpoint.name: EndpointRun(
                plan, target, self._workers, self._recorder, self._budget
            )
            for target in plan.targets
        }
        self._live = LiveRun(
            plan.run,
            plan.profile,
            self._endpoints.get(REFERENCE),
            [each for name, each in self._endpoints.items() if name != REFERENCE],
            plan.directory,
            plan.longest_prompt_tokens,
            plan.check.token_budget(plan.run.rules),
            self.concluded,
        )
        self._tasks, self._questions = TaskSet(), TaskSet()
        self._is_stopped = False
        self._local_runner: Runner | None = None
        self._results: SimpleQueue[tuple[AttemptResult, str | None]] = SimpleQueue()
        self._errored = 0
        self.progress = self._snapshot()
        self._over: Future[None] = Future()

    def add_worker(self, name: str, send: Callable[[ToWorker], None]) -> None:
        self._call(self._workers.add, name, send)

    def add_local_worker(self) -> None:
        """Without xdist, attempts run on the controller's own loop, by the same messages."""
        runner = Runner(self._kinds, lambda message: self._workers.receive("local", message))
        self._local_runner = runner
        # It gets copies, as any worker does, so that a kind cannot change the plan's tasks.
        self.add_worker("local", lambda sent: runner.receive(pickle.loads(pickle.dumps(sent))))

    def receive(self, worker: str, message: ToController) -> None:
        self._call(self._workers.receive, worker, message)

    def remove_worker(self, name: str) -> None:
        self._call(self._workers.remove, name)

    def start(self) -> None:
        self._over = self._background.submit(self._run())
        self._over.add_done_callback(lambda _: self._wake())

    def ask(self, question: Question, answered: Callable[[Answer], None]) -> None:
        """Sends a test's request. `answered` is called once, whatever happens."""

        async def answer() -> None:
            found: Answer = "The run was interrupted."
            try:
                if not self._is_stopped:
                    found = await self._endpoints[question.endpoint].ask_for_a_test(question)
            except Stopped as stopped:
                found = str(stopped)
            except Exception as error:  # a test may write any request at all
                found = f"Its request could not be sent: {error!r}"
            finally:
                answered(found)

        self._call(lambda: self._questions.start(answer()))

    def conclude_test(self, endpoint: str, result: ProbeResult) -> None:
        self._call(self._endpoints[endpoint].conclude_test, result)

    def is_over(self) -> bool:
        """Raises whatever broke the dispatcher itself."""
        return self._over.done() and self._over.result() is None

    def take_results(self) -> Iterator[tuple[AttemptResult, str | None]]:
        """The attempts that became final since the last call, each with the worker that ran it."""
        with suppress(Empty):
            while True:
                yield self._results.get_nowait()

    def stop(self, reason: str) -> Run:
        """End whatever is under way, for `reason`. Afterwards every attempt has a result.
        Returns the run as it went, without those results."""
        self._background.submit(self._stop(reason)).result()
        run = self._plan.run
        return replace(
            run,
            reference=run.reference and self._measurement(run.reference),
            endpoints=tuple(map(self._measurement, run.endpoints)),
        )

    @property
    def store_problem(self) -> str | None:
        return self._recorder.store_problem

    def _measurement(self, planned: Measurement) -> Measurement:
        endpoint = self._endpoints.get(planned.name)
        return endpoint.measured if endpoint else planned

    def _call(self, function: Callable[..., object], *arguments: object) -> None:
        with suppress(RuntimeError):  # a channel may close after the loop has
            self._background.loop.call_soon_threadsafe(function, *arguments)

    async def _run(self) -> None:
        ticker = asyncio.create_task(self._tick())
        try:
            for endpoint in self._endpoints.values():
                self._tasks.start(endpoint.begin())
            self._tasks.start(run_stages(self._plan.check.stages, self._live))
            await self._tasks.join()
            for endpoint in self._endpoints.values():
                await endpoint.join()
                endpoint.is_done = True
            await self._recorder.judging.join()
            for endpoint in self._endpoints.values():
                endpoint.conclude_the_rest()
        finally:
            ticker.cancel()
            self.progress = self._snapshot()  # what happened since the last tick is still news

    async def _stop(self, reason: str) -> None:
        self._is_stopped = True
        for endpoint in self._endpoints.values():
            endpoint.interrupt(reason)
        await self._questions.cancel()
        await self._tasks.cancel()
        for endpoint in self._endpoints.values():
            await endpoint.close()
        await self._recorder.judging.cancel()
        for endpoint in self._endpoints.values():
            endpoint.conclude_the_rest()
        if self._local_runner:
            await self._local_runner.close()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.progress = self._snapshot()
            self._wake()

    def _announce(self, result: AttemptResult, worker: str | None) -> None:
        for watch in self._live.watchers:
            watch(result)
        self._errored += result.outcome == "errored"
        self._results.put((result, worker))

    def _snapshot(self) -> Progress:
        return Progress(
            tuple(endpoint.progress() for endpoint in self._endpoints.values()),
            self._errored,
            len(self._recorder.awaiting_judge),
            self._budget.spent,
            self._recorder.judge_problem,
            self._recorder.judge_pace.seconds_left(),
        )


def _pickled_state(kind: Kind) -> bytes:
    try:
        return pickle.dumps(kind.shared_state())
    except Exception as error:
        raise UsageError(
            f"The kind {kind.name!r} has a shared_state() that cannot go to workers: {error}"
        ) from error
