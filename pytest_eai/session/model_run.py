"""One model's part of a session: its plan, its run in the store, and its dispatcher."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from pytest_eai.dispatch.dispatcher import Dispatcher
from pytest_eai.planning.plan import Plan
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.run import Run
from pytest_eai.records.words import counted
from pytest_eai.session.items import selected_attempts
from pytest_eai.store.run_log import RunLog
from pytest_eai.store.store import Store


@dataclass
class ModelRun:
    plan: Plan
    label: str | None  # the model's name in test ids and messages; None unless it is in a fleet
    log: RunLog | None = None
    dispatcher: Dispatcher | None = None

    @property
    def results(self) -> Iterable[AttemptResult]:
        return self.dispatcher.results if self.dispatcher else ()

    def select(self, node_ids: Iterable[str]) -> Iterable[str]:
        """Limits the plan to the attempts among those items. Returns their ids."""
        selected = selected_attempts(self.plan.attempts(), node_ids, self.label)
        self.plan = self.plan.limited_to(set(selected.values()))
        return selected

    def stop(self, reason: str) -> Run:
        """The run as it went, without its results. `reason` is for endpoints that were not done."""
        if self.log is None or self.dispatcher is None:
            run = self.plan.run
            return replace(run, endpoints=tuple(replace(e, stopped=reason) for e in run.endpoints))
        run_id = self.log.id if self.plan.check.stored else None
        return replace(self.dispatcher.stop(reason), id=run_id, sittings=self.log.sittings)

    def opening(self, store: Store) -> Iterator[str]:
        assert self.log is not None
        plan, log = self.plan, self.log
        what = plan.check.announcement(plan.run, sum(len(t.attempts) for t in plan.targets))
        resuming = "resuming " if len(log.sittings) > 1 else ""
        yield f"{resuming}run {log.id}: {what}" if plan.check.stored else what
        for endpoint in (target.endpoint for target in plan.targets):
            if endpoint.model_is_default and endpoint.model != plan.run.model:
                name = "/".join(filter(None, (self.label, endpoint.name)))
                yield f"{name} lists only the model {endpoint.model}, so it is asked for that."
        for row in store.left_unfinished(plan.key, plan.former_key):
            yield (
                f"Run {row.id} of this plan is unfinished, with {counted(row.attempts, 'attempt')} "
                f"stored. To go on with that one, stop this and give --eai-resume-run={row.id}."
            )
