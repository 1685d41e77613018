"""--eai-quick: the tasks that a saved reference solved, and a paired test."""

from collections.abc import Iterator, Mapping, Sequence

from pytest_eai.checks.base import LiveEndpoint, LiveRun, PlannedAttempt
from pytest_eai.checks.index.check import Index
from pytest_eai.checks.quick import plan, verdict
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import Measurement, Method, Run, SuiteInfo
from pytest_eai.records.summary import DriftSummary, Outline
from pytest_eai.scoring.comparison import Comparison
from pytest_eai.scoring.eval_results import EvalResults


class Quick(Index):
    name: Method = "quick"
    label = "quick gate"
    refuses = ("--eai-repeats",)
    why_it_refuses = "chooses its own repeats"

    def __init__(self) -> None:
        self._early_stops: dict[str, plan.EarlyStop] = {}

    def attempts(
        self,
        suite: SuiteInfo,
        saved: Measurement | None,
        seconds: Mapping[tuple[str, str], float],
        repeats: Mapping[str, int],
    ) -> list[PlannedAttempt]:
        if saved is None:
            raise UsageError(
                "--eai-quick needs a saved reference of at least three repeats. "
                "Make one with --eai-save-reference=FILE, and name it with --eai-reference=FILE."
            )
        return plan.quick_attempts(suite, saved)

    def detectable_loss(self, run: Run) -> float | None:
        return plan.forecast_detectable_loss(run.suite, run.reference) if run.reference else None

    def observe(self, result: AttemptResult, own: LiveEndpoint, run: LiveRun) -> None:
        planned, name = run.planned, own.endpoint.name
        if own.stopped or planned.narrowed or planned.reference is None:
            return
        if name not in self._early_stops:
            self._early_stops[name] = plan.EarlyStop(
                planned.suite, planned.reference, planned.rules
            )
        if self._early_stops[name].observe(result):
            own.stop_early("The quick gate stopped early: the loss was already beyond doubt.")

    def compare(
        self,
        run: Run,
        endpoint: Measurement,
        references: Sequence[EvalResults],
        drift: DriftSummary | None,
    ) -> Comparison:
        if not references:
            return super().compare(run, endpoint, references, drift)
        return verdict.compare(endpoint, references, run.rules, partial=run.narrowed)

    def outline(self, suite: SuiteInfo) -> Outline:
        return Outline(f"Quick gate on {suite.versioned_name}")

    def remarks(self, run: Run) -> Iterator[str]:
        yield (
            "This is a quick gate, not the Index: a one-sided test, task by task, on the tasks "
            "that the reference solved."
        )
