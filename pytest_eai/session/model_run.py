"""One model's part of a session: its plan, its run in the store, and its dispatcher."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_eai.config.profiles import nearest_profile
from pytest_eai.dispatch.dispatcher import Dispatcher
from pytest_eai.planning.plan import Plan, ProbeKey
from pytest_eai.records.attempt import AttemptKey
from pytest_eai.records.run import Run
from pytest_eai.records.words import counted, listed
from pytest_eai.report.text import one_line
from pytest_eai.session.fixtures import OwnTest, Seat
from pytest_eai.session.items import item_name, labelled, node_id
from pytest_eai.store.run_log import RunLog
from pytest_eai.store.store import Store


@dataclass
class ModelRun:
    plan: Plan
    label: str | None  # the model's name in test ids and messages; None unless it is in a fleet
    probes: Sequence[ProbeKey] = ()  # those whose items were selected
    log: RunLog | None = None
    dispatcher: Dispatcher | None = None

    def item_names(self) -> Iterator[str]:
        yield from (labelled(one_line(key.item_name), self.label) for key in self.plan.probes())
        yield from (item_name(key, self.label) for key in self.plan.attempts())

    def seats(self) -> Iterator[Seat]:
        run = self.plan.run
        is_live = bool(run.reference and not run.reference.saved_in)
        return (Seat(self.label, each.name, each.gated, is_live) for each in run.endpoints)

    def select(self, node_ids: Iterable[str], tests: Iterable[OwnTest] = ()) -> Iterable[str]:
        """Limits the plan to what -k and --deselect left among those items. Returns their ids."""
        keys = [*self.plan.probes(), *self.plan.attempts()]
        planned = dict(zip(map(node_id, self.item_names()), keys, strict=True))
        selected = {nodeid: planned[nodeid] for nodeid in node_ids if nodeid in planned}
        self.probes = [key for key in selected.values() if isinstance(key, ProbeKey)]
        attempts = {key for key in selected.values() if isinstance(key, AttemptKey)}
        own = [ProbeKey(t.seat.endpoint, t.name) for t in tests if t.seat.label == self.label]
        self.plan = self.plan.with_tests(own).limited_to(attempts, self.probes)
        return selected

    def stop(self, reason: str) -> Run:
        """The run as it went, without its results. `reason` is for endpoints that were not done."""
        if self.log is None or self.dispatcher is None:
            run = self.plan.run
            return replace(run, endpoints=tuple(replace(e, stopped=reason) for e in run.endpoints))
        run_id = self.log.id if self.plan.check.stored else None
        return replace(self.dispatcher.stop(reason), id=run_id)

    def opening(self, store: Store) -> Iterator[str]:
        assert self.log is not None
        plan, log = self.plan, self.log
        what = _announcement(plan)
        resuming = "resuming " if len(log.sittings) > 1 else ""
        yield f"{resuming}run {log.id}: {what}" if plan.check.stored else what
        for endpoint in (target.endpoint for target in plan.targets):
            if endpoint.model_is_default and endpoint.model != plan.run.model:
                name = "/".join(filter(None, (self.label, endpoint.name)))
                yield f"{name} lists only the model {endpoint.model}, so requests name that one."
        yield from profile_remarks(plan.run)
        for twin in (each for each in plan.run.endpoints if each.same_as_reference):
            yield f"{twin.name} has the reference's URL, model and settings, so it is not compared."
        for row in store.left_unfinished(plan.key, plan.former_key):
            yield (
                f"Run {row.id} of this plan is unfinished, with {counted(row.attempts, 'attempt')} "
                f"stored. To go on with that one, stop this and give --eai-resume-run={row.id}."
            )


def profile_remarks(run: Run) -> Iterator[str]:
    if run.profile == "":
        near = nearest_profile([run.model, *(each.served_model for each in run.live)])
        advice = f"Did you mean --eai-profile={near}?" if near else "Name one with --eai-profile."
        yield (
            f"There is no profile for {run.model}, so default settings are sent, and the model "
            f"is not expected to reason. {advice}"
        )


def _announcement(plan: Plan) -> str:
    run, check = plan.run, plan.check
    names = listed(each.name for each in run.endpoints or run.live)
    if not check.accuracy:
        return f"{check.title.lower()} of {names}"
    if not check.probes:
        attempts = counted(sum(len(target.attempts) for target in plan.targets), "attempt")
        attempts = "at most " * plan.is_sampled + attempts
        return (
            f"{run.model} on {run.suite.name}, {attempts} at {counted(len(run.live), 'endpoint')}"
        )
    if run.reference is None and run.rules.floors:
        return f"gate of {names}: the scan, and then the floors of {run.suite.versioned_name}"
    if run.reference is None:
        return f"gate of {names}: with no reference, only the scan"
    tasks = "generated tasks" if run.suite.role == "generated" else run.suite.versioned_name
    return f"gate of {names}: the scan, drift, and then accuracy on {tasks}"
