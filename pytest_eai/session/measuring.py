"""The runs' life on the controller: from knowing what was selected, to every attempt's result.

A fleet's models run side by side. They share the store, the workers, the judge and the budget.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from pytest_eai.dispatch.background import BackgroundLoop
from pytest_eai.dispatch.budget import Budget
from pytest_eai.dispatch.dispatcher import Dispatcher
from pytest_eai.dispatch.messages import Answer, Question
from pytest_eai.planning.options import Options
from pytest_eai.records.errors import EaiError, UsageError
from pytest_eai.records.run import Run
from pytest_eai.records.summary import Summary
from pytest_eai.session.ending import as_usage_errors
from pytest_eai.session.fixtures import OwnTest
from pytest_eai.session.items import Conclusion
from pytest_eai.session.model_run import ModelRun
from pytest_eai.session.progress import ProgressDisplay, joined
from pytest_eai.session.terminal import terminal_of
from pytest_eai.store.examples import with_examples
from pytest_eai.store.store import Store


class Measuring:
    def __init__(
        self, config: pytest.Config, options: Options, parts: Sequence[ModelRun], cleanup: ExitStack
    ) -> None:
        self._config = config
        self._options = options
        self.parts = parts
        self.kind_names = sorted({k.name for part in parts for k in part.plan.kinds.values()})
        self._display = ProgressDisplay(config)
        folder = options.directory
        if not options.check.stored:
            folder = Path(cleanup.enter_context(TemporaryDirectory()))
        self._store = cleanup.enter_context(closing(Store(folder)))
        self._numbers = self._numbers_to_resume()
        self._background = cleanup.enter_context(closing(BackgroundLoop()))
        self._purse = Budget.of_dollars(options.budget)
        self._has_started = False
        self._judge = None
        if endpoint := next((part.plan.judge for part in parts if part.plan.judge), None):
            from pytest_eai.judge.client import Judge  # loads openai

            judge = self._judge = Judge(endpoint)
            cleanup.callback(lambda: self._background.submit(judge.aclose()).result())
            self._background.submit(
                judge.check(is_sparing=bool(options.budget and endpoint.price))
            ).result()
        self.dispatchers: dict[str | None, Dispatcher] = {}  # by label
        self.tests: dict[str, OwnTest] = {}  # those that were selected, by id

    def begin(
        self, node_ids: Collection[str], tests: Mapping[str, OwnTest], wake: Callable[[], None]
    ) -> set[str]:
        """Open the runs in the store, for the attempts among `node_ids`. Returns their ids."""
        ours: set[str] = set()
        self.tests = {nodeid: tests[nodeid] for nodeid in node_ids if nodeid in tests}
        # A number may be refused, and should be before any new run is added.
        for part in sorted(self.parts, key=lambda part: part.plan.run.model not in self._numbers):
            ours.update(part.select(node_ids, self.tests.values()))
            with as_usage_errors():
                self._begin(part, wake)
        with as_usage_errors():
            self._display.open(line for part in self.parts for line in part.opening(self._store))
        return ours

    def start(self) -> None:
        terminal = terminal_of(self._config)
        if terminal and self._config.get_terminal_writer().width_of_current_line:
            terminal.line("")  # after the dots of the user's tests
        self._has_started = True
        for dispatcher in self.dispatchers.values():
            dispatcher.start()

    def ask(self, label: str | None, question: Question, done: Callable[[Answer], None]) -> None:
        self.dispatchers[label].ask(question, done)

    def take_news(self) -> tuple[bool, list[tuple[Conclusion, str | None]]]:
        """Whether every attempt now has a result, and the new ones, each with its worker."""
        # Asked first, so that no last result is missed.
        under_way = [each for each in self.dispatchers.values() if not each.is_over()]
        conclusions = [
            (Conclusion.of(result, label), worker)
            for label, dispatcher in self.dispatchers.items()
            for result, worker in dispatcher.take_results()
        ]
        if self._has_started:
            progress = joined({label: each.progress for label, each in self.dispatchers.items()})
            self._display.tell_news(progress)
            if under_way:
                self._display.show(progress)
        return not under_way, conclusions

    def stop(self, reason: str) -> list[Run]:
        self._display.close()
        return [part.stop(reason) for part in self.parts]

    def with_examples(self, summary: Summary, part: ModelRun) -> Summary:
        """A report is worth more than its examples, so a store that has failed costs only those."""
        endpoints = {target.endpoint.name: target.endpoint for target in part.plan.targets}
        with suppress(EaiError):
            summary = with_examples(summary, self._store, self._options.directory, endpoints)
        return summary

    def _begin(self, part: ModelRun, wake: Callable[[], None]) -> None:
        plan, options = part.plan, self._options
        part.log = self._store.begin(
            plan.run,
            plan.key,
            resume=options.resume or bool(options.resume_runs),
            number=self._numbers.get(plan.run.model),
            former_key=plan.former_key,
        )
        part.dispatcher = self.dispatchers[part.label] = Dispatcher(
            plan,
            part.log,
            self._background,
            judge=self._judge if plan.judge else None,
            budget=self._purse,
            wake=wake,
        )

    def _numbers_to_resume(self) -> dict[str, int]:
        """By model."""
        numbers: dict[str, int] = {}
        for number in self._options.resume_runs:
            model = self._store.header(number).model
            if model not in (part.plan.run.model for part in self.parts):
                raise UsageError(f"Run {number} is of the model {model!r}, which is not asked for.")
            if (other := numbers.setdefault(model, number)) != number:
                raise UsageError(f"Runs {other} and {number} are of one model. Resume one of them.")
        return numbers
