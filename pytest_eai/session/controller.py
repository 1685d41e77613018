"""Prepares what the options ask for, before any worker starts, and registers its hooks."""

from collections.abc import Sequence
from contextlib import ExitStack

import pytest

from pytest_eai.planning.fleet import fleet_of
from pytest_eai.planning.options import Options
from pytest_eai.planning.plan import Plan
from pytest_eai.planning.planner import make_plan
from pytest_eai.planning.targets import find_targets
from pytest_eai.records.errors import UsageError
from pytest_eai.session.dry_runs import CollectingOnly, Forecasting
from pytest_eai.session.ending import Signals, as_usage_errors
from pytest_eai.session.finish import Finish
from pytest_eai.session.fixtures import Fixtures
from pytest_eai.session.items import Collection, StrictJUnit
from pytest_eai.session.kinds import registered_kinds
from pytest_eai.session.local import LocalLoop
from pytest_eai.session.measuring import Measuring
from pytest_eai.session.model_run import ModelRun
from pytest_eai.session.open_files import require_room
from pytest_eai.session.options import given, limit_worker_restarts, read_options, without_workers
from pytest_eai.session.outputs import check_outputs
from pytest_eai.session.own_tests import OwnTestReports
from pytest_eai.session.reporter import Reporter
from pytest_eai.session.terminal import ItemCount
from pytest_eai.session.xdist_adapter import Distribution


def start_controller(config: pytest.Config) -> None:
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    signals = Signals(cleanup)
    with as_usage_errors():
        options = read_options(config)
        limit_worker_restarts(config, options.workers)
        has_tests = config.args_source == pytest.Config.ArgsSource.ARGS
        if options.plan or not (options.check.accuracy or has_tests):
            without_workers(config)
        plugins = _plugins_for(config, options, cleanup)
    if config.option.eai_strict_junit:
        plugins.append(StrictJUnit())
    for plugin in (*plugins, signals):
        config.pluginmanager.register(plugin, f"eai-{type(plugin).__name__}")


def _plugins_for(config: pytest.Config, options: Options, cleanup: ExitStack) -> list[object]:
    fleet = fleet_of(options, given(config, "eai_model"))
    every = fleet or [options]
    found = find_targets([each.selection for each in every], cleanup)
    for targets in found:
        check_outputs(options, targets.reference)
    # A kind may hold what it loaded for one model's suite, so each model has its own.
    parts = [
        ModelRun(
            make_plan(own, targets, registered_kinds(config.pluginmanager)),
            label=targets.model if fleet else None,
        )
        for own, targets in zip(every, found, strict=True)
    ]
    collection = Collection([name for part in parts for name in part.item_names()])
    seats = [seat for part in parts for seat in part.seats()]
    plans = [part.plan for part in parts]
    pool = sum(len(target.attempts) for plan in plans if plan.is_sampled for target in plan.targets)
    words = "a pool of tasks to sample from" if pool else "the drift probe's prompts"
    counts = [ItemCount(pool, words)] if pool or options.check.name == "drift" else []
    if config.option.collectonly or options.plan:
        dry_run = [CollectingOnly()] if config.option.collectonly else [Forecasting(parts), *counts]
        return [collection, Fixtures(seats, lambda *_: None), *dry_run]

    _check_budget(options, plans)
    require_room(plans, options.workers if options.check.accuracy else 0)
    measuring = Measuring(config, options, parts, cleanup)
    reporter = Reporter(config, parts)
    return [
        collection,
        Fixtures(seats, measuring.ask),
        OwnTestReports(options, measuring),
        LocalLoop(measuring, collection),
        Distribution(measuring, collection.names),
        reporter,
        Finish(options, measuring, reporter),
        *counts,
    ]


def _check_budget(options: Options, plans: Sequence[Plan]) -> None:
    if (
        options.budget
        and options.check.stored
        and not any(target.endpoint.price for plan in plans for target in plan.targets)
    ):
        raise UsageError(
            "--eai-budget needs a price. Give the endpoint `price: {input: …, output: …}`, "
            "in dollars per million tokens, in endpoints.yaml."
        )
