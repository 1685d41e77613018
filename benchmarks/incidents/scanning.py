"""One scan or gate of one proxy, through the real dispatcher and with no pytest session."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from aiohttp import web

from benchmarks.incidents.exchange import Fault
from benchmarks.incidents.proxy import Clock, Proxy, Traffic
from pytest_eai.config.profiles import default_profile
from pytest_eai.config.suites import read_suite
from pytest_eai.config.targets import Selection, Targets
from pytest_eai.dispatch.background import BackgroundLoop
from pytest_eai.dispatch.dispatcher import Dispatcher
from pytest_eai.kinds.builtin import pytest_eai_kinds
from pytest_eai.planning.options import Options
from pytest_eai.planning.plan import Plan
from pytest_eai.planning.planner import make_plan
from pytest_eai.records.endpoint import ROUTES, Endpoint
from pytest_eai.records.run import REFERENCE, Method
from pytest_eai.records.summary import EndpointSummary
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.store.store import Store
from pytest_eai.summary.summarize import summarize
from pytest_eai.wire.http import sender

IN_FLIGHT = 32
LONGEST_PROMPT = 32_000
_BEGAN = datetime(2026, 1, 1, tzinfo=timezone.utc)  # some codes follow from when a run began


@dataclass(frozen=True)
class Scanned:
    summary: EndpointSummary
    traffic: Traffic
    seconds: float  # simulated


class _AtOnce(ThreadPoolExecutor):
    """Simulated time would not wait for a thread, so its work is done on the loop."""

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(work(*arguments, **keywords))
        return done


def scan(
    fault: Fault,
    model: str,
    seed: int,
    reference: Fault | None = None,
    check: Method = "scan",
    loss: float = 0,
    probes: Sequence[str] = (),
    reasoning: int = Deployment.reasoning_tokens,
    in_flight: int = IN_FLIGHT,
    **settings: Any,
) -> Scanned:
    """`model` chooses the shipped profile, if there is one of that name. `probes` narrows the
    scan, and `settings` are the endpoint's own."""
    clock = Clock()
    faults = {"endpoint": fault} | ({REFERENCE: reference} if reference else {})
    sound = Deployment(seed=seed, reasoning_tokens=reasoning)
    proxies = {
        name: Proxy(each, clock, replace(sound, loss=loss * (name != REFERENCE)), name)
        for name, each in faults.items()
    }
    broken: list[Exception] = []
    with (
        TemporaryDirectory() as folder,
        closing(Store(Path(folder))) as store,
        closing(BackgroundLoop()) as background,
        # The waits between retries pass in simulated time too.
        patch.object(sender, "asyncio", SimpleNamespace(sleep=clock.sleep)),
    ):
        background.loop.set_default_executor(_AtOnce())
        server = background.submit(_serve(proxies, broken)).result()
        try:
            port = server.addresses[0][1]
            options = Options(
                Selection(model, None, ()),
                Path(folder),
                checks=(check,),
                concurrency=in_flight,
                seed=seed,
            )
            plan = _plan(options, port, bool(reference), settings)
            if probes:
                plan = plan.limited_to((), [key for key in plan.probes() if key.probe in probes])
            log, woken = store.begin(plan.run, plan.key, resume=False), threading.Event()
            log.sittings = (_BEGAN,)
            dispatcher = Dispatcher(plan, log, background, judge=None, budget=None, wake=woken.set)
            dispatcher.add_local_worker()
            dispatcher.start()
            while not dispatcher.is_over():
                woken.wait(1)
                woken.clear()
            log.end(dispatcher.stop("It was stopped."), finished=True)
            (summary,) = summarize(store.load(log.id)).endpoints
        finally:
            background.submit(server.cleanup()).result()
    if broken:
        raise broken[0]
    return Scanned(summary, proxies["endpoint"].traffic, clock.now)


def _plan(options: Options, port: int, with_reference: bool, settings: Mapping[str, Any]) -> Plan:
    model = options.selection.model

    def endpoint(name: str) -> Endpoint:
        return Endpoint(name, f"http://127.0.0.1:{port}/{name}/v1", model)

    reference = endpoint(REFERENCE) if with_reference else None
    profile, endpoints = default_profile(model), (replace(endpoint("endpoint"), **settings),)
    lite = read_suite("lite")
    suite = replace(lite, evals=lite.evals[:1])  # a scan sends no tasks: make the fewest
    targets = Targets(model, suite, profile, reference, endpoints, None)
    plan = make_plan(options, targets, {kind.name: kind for kind in pytest_eai_kinds()})
    return replace(plan, longest_prompt_tokens=LONGEST_PROMPT)


async def _serve(proxies: Mapping[str, Proxy], broken: list[Exception]) -> web.AppRunner:
    async def complete(http: web.Request) -> web.Response:
        try:
            return await proxies[http.match_info["name"]].complete(http)
        except ConnectionError:
            raise
        except Exception as error:  # a bug in a fault must not count as a catch
            broken.append(error)
            return web.Response(status=400)

    app = web.Application(client_max_size=2**28)
    for route in ROUTES.values():
        app.router.add_post("/{name}/v1" + route, complete)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return runner
