"""Options, files and data sets to a plan. Every mistake in them shows here, before any request."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from pytest_eai.checks import Check
from pytest_eai.config.targets import Targets
from pytest_eai.judge.prompt import judge_identity
from pytest_eai.kinds.base import Kind
from pytest_eai.kinds.generated.tasks import is_trial, suite_of
from pytest_eai.kinds.loading import LoadedEval, kind_of, load_evals, refuse_tasks_over
from pytest_eai.planning.expectations import StandIn, expectations, load_or_stand_in
from pytest_eai.planning.identity import identities_of, is_same_deployment
from pytest_eai.planning.options import Options
from pytest_eai.planning.plan import Plan, Target
from pytest_eai.planning.targets import DEMO
from pytest_eai.records.agreement import KEY_REPEATS
from pytest_eai.records.attempt import AttemptKey
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import REFERENCE, EvalInfo, Measurement, Run, SuiteInfo
from pytest_eai.records.secrets import HIDDEN, scrub, scrub_description
from pytest_eai.records.settings import other_sampling
from pytest_eai.records.suite import SuiteSpec
from pytest_eai.stages.base import PlannedAttempt
from pytest_eai.stages.drift.prompts import PROBE_ID
from pytest_eai.store.references import read_reference
from pytest_eai.store.store import Store

MOST_ATTEMPTS = 1_000_000
PUBLIC_KINDS = ("hle", "aa-lcr")  # only their text may go to a judge that the user has not named


def make_plan(options: Options, targets: Targets, kinds: Mapping[str, Kind]) -> Plan:
    """Plans the run. One that goes on keeps the generated tasks that it began with, although
    another margin, or another version, would now plan others."""
    plan = _plan(options, targets, kinds)
    is_resumed = (options.resume or options.resume_runs) and Store.exists(options.directory)
    if is_resumed and plan.run.suite.role == "generated":
        with closing(Store(options.directory, create=False)) as store:
            unfinished = store.unfinished_suites(targets.model)
        for key, suite in unfinished.items() if plan.key not in unfinished else ():
            if suite.role == "generated" and suite.fingerprint != plan.run.suite.fingerprint:
                tasks = [(info.name, task.id) for info in suite.evals for task in info.tasks]
                if (kept := _plan(options, targets, kinds, suite_of(tasks))).key == key:
                    return kept
    return plan


def _plan(
    options: Options, targets: Targets, kinds: Mapping[str, Kind], kept: SuiteSpec | None = None
) -> Plan:
    check, accuracy = options.check, options.check.accuracy
    # The scan's prompts are as long as those of the model's own suite, whatever the check sends.
    probed_for = _chosen_evals(targets.suite, options.evals) if check.probes else None
    targets = replace(targets, suite=kept) if kept else _with_suite_of_the_check(options, targets)
    specs = _chosen_evals(targets.suite, options.evals)
    if options.plan:
        evals = load_or_stand_in(specs, kinds, _saved_reference(targets))
    else:
        evals = load_evals(specs, kinds) if accuracy else ()
    unfetched = tuple(each.spec.name for each in evals if isinstance(each, StandIn))
    refuse_tasks_over(check.token_budget(options.rules), evals)
    judged = [loaded.spec for loaded in evals if loaded.kind.judged]
    judge = targets.judge(any(spec.kind not in PUBLIC_KINDS for spec in judged)) if judged else None
    suite = _suite_info(targets, evals, judge) if accuracy else _suite_of_probes(check)
    if targets.reference is None and (unkeyed := [e.name for e in suite.evals if e.by_agreement]):
        raise UsageError(
            f"The eval {unkeyed[0]!r} has no answers, so it is scored by agreement with a "
            "reference. Name one in endpoints.yaml, or pass --eai-reference. If its file does "
            "have answers, name their column with `fields:` in a suite file."
        )
    saved = None
    if isinstance(path := targets.reference, Path) and (check.needs_reference or path.exists()):
        saved = read_reference(path, targets.model, suite if evals and not unfetched else None)
    live = [e for e in (targets.reference, *targets.endpoints) if isinstance(e, Endpoint)]

    earlier = saved
    if check.stored and not saved and Store.exists(options.directory):
        with closing(Store(options.directory, create=False)) as store:
            earlier = store.latest_measurement(targets.model, suite)
    usual = targets.profile.usual_reasoning_tokens if suite.role == "generated" else None
    expected = expectations(evals, earlier, usual)
    asked = {loaded.spec.name: options.repeats or loaded.spec.repeats for loaded in evals}
    _check_size(sum(len(e.tasks) * asked[e.spec.name] for e in evals) * len(live))
    seconds = {task: each.seconds for task, each in expected.items()}

    now = datetime.now(timezone.utc)
    blank = [_blank_measurement(each, targets, options, asked, now) for each in live]
    run = Run(
        model=targets.model,
        suite=suite,
        reference=blank.pop(0) if isinstance(targets.reference, Endpoint) else saved,
        endpoints=tuple(blank),
        method=check.name,
        rules=replace(
            options.rules, floors={e.spec.name: e.spec.floor for e in evals if e.spec.floor}
        ),
        build=options.build,
        seed=_seed(options, targets),
        seed_is_given=options.seed is not None,
        narrowed=len(evals) < len(suite.evals),
        expects_reasoning=targets.profile.expects_reasoning,
        profile=targets.profile.name or "",
        judge_price=judge.price if judge else None,
    )
    if check.needs_reference:
        _refuse_twins(run)
    order = accuracy.plan(run, seconds, asked) if accuracy else []
    usual_concurrency = max(options.workers, check.concurrency)
    return Plan(
        run=_with_repeats_of(order, run),
        profile=targets.profile,
        targets=tuple(
            Target(
                endpoint,
                # The demo's port changes from run to run.
                identities_of(endpoint, targets.model, with_url=targets.model != DEMO),
                options.concurrency or endpoint.concurrency or usual_concurrency,
                tuple(_attempts_at(endpoint, order, suite)),
                check.probes,
            )
            for endpoint in live
        ),
        kinds={loaded.spec.name: loaded.kind for loaded in evals},
        tasks={(loaded.spec.name, task.id): task for loaded in evals for task in loaded.tasks},
        expected=expected,
        earlier=earlier,
        judge=judge,
        check=check,
        directory=options.directory,
        longest_prompt_tokens=_longest_prompt(probed_for, kinds) if probed_for else 0,
        unfetched=unfetched,
    )


def _saved_reference(targets: Targets) -> Measurement | None:
    path = targets.reference
    return read_reference(path, targets.model, None) if isinstance(path, Path) else None


def _with_suite_of_the_check(options: Options, targets: Targets) -> Targets:
    saved = partial(_saved_reference, targets)
    named, accuracy = targets.suite if targets.suite_is_named else None, options.check.accuracy
    chosen = accuracy and accuracy.suite(named, options.rules, saved if targets.reference else None)
    return replace(targets, suite=chosen or targets.suite)


def _suite_of_probes(check: Check) -> SuiteInfo:
    """Stands in for the suite of a check that sends no tasks."""
    if check.probes:
        return SuiteInfo(check.name, "1", ())
    return SuiteInfo("drift-probe", PROBE_ID, ())


def _seed(options: Options, targets: Targets) -> int:
    """Draws a new seed where both sides are live, so that no cache holds a reply to the run's
    prompts. Only a check in which drift decides has prompts that follow from it."""
    is_live = isinstance(targets.reference, Endpoint) and bool(targets.endpoints)
    is_live &= targets.model != DEMO  # it has no cache, and should show the same each time
    is_drawn = is_live and any(s.name == "drift" and s.decides for s in options.check.stages)
    if options.seed is None and is_drawn:
        return random.SystemRandom().randrange(1, 10**9)
    return options.seed or 0


def _refuse_twins(run: Run) -> None:
    for endpoint in run.endpoints:
        if endpoint.same_as_reference and endpoint.gated:
            raise UsageError(
                f"The reference has the same URL, model and settings as {endpoint.name}, so "
                "comparing them shows nothing. Name another deployment as the reference."
            )


def _chosen_evals(suite: SuiteSpec, names: Sequence[str]) -> SuiteSpec:
    """Evals that are left out are not loaded: the user may have no access to their data."""
    known = [spec.name for spec in suite.evals]
    for name in names:
        if name not in known:
            raise UsageError(
                f"--eai-eval: the suite {suite.name} has no eval {name!r}. "
                f"It has {', '.join(known)}."
            )
    return replace(suite, evals=tuple(e for e in suite.evals if not names or e.name in names))


def _with_repeats_of(order: Sequence[PlannedAttempt], run: Run) -> Run:
    repeats = {info.name: 0 for info in run.suite.evals if info.tasks}
    for name, _, repeat in order:
        repeats[name] = max(repeats[name], repeat)
    reference = run.reference
    if reference and not reference.saved_in:
        reference = replace(reference, repeats=repeats)
    endpoints = tuple(replace(each, repeats=repeats) for each in run.endpoints)
    return replace(run, reference=reference, endpoints=endpoints)


def _attempts_at(
    endpoint: Endpoint, order: Sequence[PlannedAttempt], suite: SuiteInfo
) -> Iterator[AttemptKey]:
    """Lists an endpoint's attempts. A reference's begin with the trials of generated tasks, and
    it gives a logged request's keys just before it first answers that for a score."""
    if endpoint.name == REFERENCE and suite.role == "generated":
        for info in suite.evals:
            trials = (task.id for task in info.tasks if is_trial(task.id))
            yield from (AttemptKey(REFERENCE, info.name, task, 1) for task in trials)
    needs_keys = {(e.name, task.id) for e in suite.evals if e.by_agreement for task in e.tasks}
    for name, task, repeat in order:
        if endpoint.name == REFERENCE and (name, task) in needs_keys:
            needs_keys.remove((name, task))
            yield from (AttemptKey(REFERENCE, name, task, number) for number in KEY_REPEATS)
        yield AttemptKey(endpoint.name, name, task, repeat)


def _longest_prompt(suite: SuiteSpec, kinds: Mapping[str, Kind]) -> int:
    return max((kind_of(e, kinds).longest_prompt_tokens(e) for e in suite.evals), default=0)


def _suite_info(targets: Targets, evals: Sequence[LoadedEval], judge: Endpoint | None) -> SuiteInfo:
    infos = {loaded.spec.name: loaded.info for loaded in evals}
    suite, profile = targets.suite, targets.profile
    return SuiteInfo(
        name=suite.name,
        version=suite.version,
        evals=tuple(
            infos.get(spec.name) or EvalInfo(spec.name, spec.kind, spec.repeats, (), spec.weight)
            for spec in suite.evals
        ),
        role=suite.role,
        judge=judge_identity(judge) if judge else None,
        sampling={
            "temperature": profile.temperature,
            "top_p": profile.top_p,
            "reasoning_effort": profile.reasoning_effort,
            "max_output_tokens": profile.max_output_tokens,
            **other_sampling(profile),
        },
    )


def _check_size(attempts: int) -> None:
    if attempts > MOST_ATTEMPTS:
        raise UsageError(
            f"This plan has {attempts:,} attempts, and the limit is {MOST_ATTEMPTS:,}. "
            "Lower the repeats, or measure fewer endpoints at once."
        )


def _blank_measurement(
    endpoint: Endpoint, targets: Targets, options: Options, repeats: dict[str, int], now: datetime
) -> Measurement:
    # `eai replay` finds any other endpoint's URL in endpoints.yaml.
    selection, reference = options.selection, targets.reference
    is_in_no_file = selection.reference_url if endpoint.name == REFERENCE else selection.base_url
    return Measurement(
        name=endpoint.name,
        date=now,
        repeats=repeats,
        gated=endpoint.gate,
        served_model=endpoint.model,
        api=endpoint.api,
        host=urlsplit(scrub(endpoint.base_url, endpoint.secrets).replace(HIDDEN, "hidden")).netloc,
        setup=scrub_description(endpoint.setup, endpoint.secrets),
        hosted=endpoint.hosted,
        note=scrub_description(endpoint.note, endpoint.secrets),
        price=endpoint.price,
        accept_remarks=tuple(
            scrub_description(each, endpoint.secrets) for each in endpoint.accept_remarks
        ),
        base_url=scrub(endpoint.base_url, endpoint.secrets) if is_in_no_file else None,
        same_as_reference=isinstance(reference, Endpoint)
        and endpoint is not reference
        and is_same_deployment(endpoint, reference),
    )
