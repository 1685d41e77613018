"""Which endpoints a run measures: the configured ones, or the demo's."""

import re
from contextlib import ExitStack
from dataclasses import replace
from typing import NoReturn

from pytest_eai.config.suites import read_suite
from pytest_eai.config.targets import Selection, Targets, read_targets
from pytest_eai.planning.options import Options
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import REFERENCE
from pytest_eai.records.secrets import scrub
from pytest_eai.records.values import digest

DEMO = "demo"
LEAST_DEFAULT_CONCURRENCY = 8
_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|cookie|password", re.IGNORECASE)


def find_targets(selection: Selection, cleanup: ExitStack) -> Targets:
    return _demo(selection, cleanup) if selection.model == DEMO else read_targets(selection)


def concurrency_at(endpoint: Endpoint, options: Options) -> int:
    default = max(options.workers, LEAST_DEFAULT_CONCURRENCY)
    return options.concurrency or endpoint.concurrency or default


def identity_of(endpoint: Endpoint, model: str) -> str:
    """Leaves credentials out, so that a run can go on after a refused key is replaced."""
    headers = {k: v for k, v in endpoint.headers.items() if not _CREDENTIAL_HEADER.search(k)}
    path, _, query = endpoint.base_url.partition("?")
    # The demo's port changes from run to run.
    url = None if model == DEMO else [path, scrub(query, endpoint.secrets)]
    limits = [endpoint.max_output_tokens, endpoint.context_window]
    return digest([url, endpoint.model, headers, endpoint.extra_body, endpoint.stream, limits])


def _demo(selection: Selection, cleanup: ExitStack) -> Targets:
    from pytest_eai.simulator.demo import DEMO_PROFILE, running_demo

    if selection.base_url or selection.served_model or selection.suite not in (None, "lite"):
        raise UsageError(
            "The demo has its own endpoints, and they sit only the suite 'lite'. "
            "To rehearse another suite, start `eai simulate` and name a real model."
        )
    endpoints = dict(cleanup.enter_context(running_demo()))
    reference = endpoints.pop(REFERENCE)
    for name in selection.endpoints:
        if name not in endpoints:
            raise UsageError(f"The demo has no endpoint {name!r}. It has {', '.join(endpoints)}.")
    if selection.endpoints:
        endpoints = {name: replace(endpoints[name], gate=True) for name in selection.endpoints}
    return Targets(
        model=DEMO,
        suite=read_suite("lite"),
        profile=DEMO_PROFILE,
        reference=selection.reference_file or reference,
        endpoints=() if selection.reference_only else tuple(endpoints.values()),
        judge=_no_judge,
    )


def _no_judge() -> NoReturn:
    raise UsageError("The demo has no judge.")
