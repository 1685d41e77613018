"""Which endpoints a run measures: the configured ones, or the demo's."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import NoReturn

from pytest_eai.config.suites import read_suite
from pytest_eai.config.targets import Selection, Targets, accepting, given_reference, read_targets
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import REFERENCE
from pytest_eai.records.secrets import scrub_answer
from pytest_eai.wire.http.address import secrets_of
from pytest_eai.wire.http.listing import listed_models

DEMO = "demo"


def find_targets(selections: Sequence[Selection], cleanup: ExitStack) -> list[Targets]:
    """Every file is read before any server is asked what it serves."""
    found = [_demo(s, cleanup) if s.model == DEMO else read_targets(s) for s in selections]
    if any(selection.offline for selection in selections):
        return found

    async def all_as_listed() -> list[Targets]:
        return await asyncio.gather(*map(_as_listed, found))

    with ThreadPoolExecutor(1) as thread:  # pytest.main() may be called from a running loop
        return thread.submit(asyncio.run, all_as_listed()).result()


async def _as_listed(targets: Targets) -> Targets:
    if targets.model == DEMO:
        return targets
    reference = targets.reference
    live = [each for each in (reference, *targets.endpoints) if isinstance(each, Endpoint)]
    listed = list(map(_with_listing, live, await asyncio.gather(*map(listed_models, live))))
    if isinstance(reference, Endpoint):
        reference = listed.pop(0)
    return replace(targets, reference=reference, endpoints=tuple(listed))


def _with_listing(endpoint: Endpoint, windows: Mapping[str, int | None]) -> Endpoint:
    if endpoint.model_is_default and len(windows) == 1:
        (name,) = windows
        if scrub_answer(name, secrets_of(endpoint)) == name:  # it is shown and stored
            endpoint = replace(endpoint, model=name)
    if endpoint.context_window is None and (window := windows.get(endpoint.model)):
        endpoint = replace(endpoint, context_window=window, window_is_listed=True)
    return endpoint


def _demo(selection: Selection, cleanup: ExitStack) -> Targets:
    from pytest_eai.simulator.demo import DEMO_PROFILE, running_demo

    if selection.base_url or selection.served_model or selection.suite not in (None, "lite"):
        raise UsageError(
            "The demo has its own endpoints, and they answer only the suite 'lite'. "
            "To rehearse another suite, start `eai simulate` and name a real model."
        )
    if selection.profile:
        raise UsageError("The demo has its own profile: drop --eai-profile.")
    endpoints = dict(cleanup.enter_context(running_demo()))
    reference = endpoints.pop(REFERENCE)
    endpoints = {name: replace(e, api=selection.api or e.api) for name, e in endpoints.items()}
    for name in selection.endpoints:
        if name not in endpoints:
            raise UsageError(f"The demo has no endpoint {name!r}. It has {', '.join(endpoints)}.")
    if selection.endpoints:
        endpoints = {name: replace(endpoints[name], gate=True) for name in selection.endpoints}
    return Targets(
        model=DEMO,
        suite=read_suite("lite"),
        profile=DEMO_PROFILE,
        reference=given_reference(selection) or reference,
        endpoints=() if selection.reference_only else accepting(endpoints.values(), selection),
        judge=_no_judge,
    )


def _no_judge(has_own_tasks: bool) -> NoReturn:
    raise UsageError("The demo has no judge.")
