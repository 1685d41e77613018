"""A run's life on the controller: from knowing what was selected, to every attempt's result."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from pytest_eai.dispatch.background import BackgroundLoop
from pytest_eai.dispatch.dispatcher import Dispatcher
from pytest_eai.planning.options import Options
from pytest_eai.planning.plan import Plan
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.run import Run
from pytest_eai.session.items import Conclusion, selected_attempts
from pytest_eai.session.progress import ProgressDisplay
from pytest_eai.session.reporter import conclusion_of
from pytest_eai.session.usage import as_usage_errors
from pytest_eai.store.run_log import RunLog
from pytest_eai.store.store import Store


class Measuring:
    def __init__(
        self, config: pytest.Config, options: Options, plan: Plan, cleanup: ExitStack
    ) -> None:
        self._options = options
        self._plan = plan
        self.kind_names = sorted({kind.name for kind in plan.kinds.values()})
        self._display = ProgressDisplay(config)
        folder = options.directory
        if not plan.check.stored:
            folder = Path(cleanup.enter_context(TemporaryDirectory()))
        self._store = cleanup.enter_context(closing(Store(folder)))
        self._background = cleanup.enter_context(closing(BackgroundLoop()))
        self._judge = None
        if plan.judge:
            from pytest_eai.judge.client import Judge  # loads openai

            judge = self._judge = Judge(plan.judge)
            cleanup.callback(lambda: self._background.submit(judge.aclose()).result())
            self._background.submit(judge.check()).result()
        self.log: RunLog | None = None
        self._dispatcher: Dispatcher | None = None

    @property
    def dispatcher(self) -> Dispatcher:
        assert self._dispatcher is not None
        return self._dispatcher

    @property
    def store_problem(self) -> str | None:
        return self._dispatcher.store_problem if self._dispatcher else None

    @property
    def results(self) -> Iterable[AttemptResult]:
        return self._dispatcher.results if self._dispatcher else ()

    def begin(self, node_ids: Iterable[str], wake: Callable[[], None]) -> set[str]:
        """Open the run in the store, for the attempts among `node_ids`. Returns their ids."""
        selected = selected_attempts(self._plan.attempts(), node_ids)
        plan = self._plan = self._plan.limited_to(set(selected.values()))
        with as_usage_errors():
            log = self.log = self._store.begin(plan.run, plan.key, resume=self._options.resume)
            self._dispatcher = Dispatcher(
                plan,
                log,
                self._background,
                judge=self._judge,
                budget=self._options.budget,
                wake=wake,
            )
        self._display.open(self._opening(log))
        return set(selected)

    def take_news(self) -> tuple[bool, list[tuple[Conclusion, str | None]]]:
        """Whether every attempt now has a result, and the new ones, each with its worker."""
        is_over = self.dispatcher.is_over()  # asked first, so that no last result is missed
        results = self.dispatcher.take_results()
        conclusions = [(conclusion_of(result), worker) for result, worker in results]
        if not is_over:
            self._display.show(self.dispatcher.progress)
        return is_over, conclusions

    def stop(self, reason: str) -> Run:
        """The run as it went, without its results. `reason` is for endpoints that were not done."""
        self._display.close()
        if self.log is None or self._dispatcher is None:
            run = self._plan.run
            return replace(run, endpoints=tuple(replace(e, stopped=reason) for e in run.endpoints))
        run_id = self.log.id if self._plan.check.stored else None
        return replace(self._dispatcher.stop(reason), id=run_id, sittings=self.log.sittings)

    def _opening(self, log: RunLog) -> str:
        plan = self._plan
        what = plan.check.announcement(plan.run, sum(len(t.attempts) for t in plan.targets))
        if not plan.check.stored:
            return what
        return f"{'resuming ' if len(log.sittings) > 1 else ''}run {log.id}: {what}"
