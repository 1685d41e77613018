"""Whether the speeds in a report are the endpoint's own."""

import json
from collections.abc import Iterator
from contextlib import closing
from statistics import median

from benchmarks.speed.clients import measuring_command, scratch
from benchmarks.speed.figure import Figure, Setting
from benchmarks.speed.processes import run_to_end
from pytest_eai.config.suites import read_suite
from pytest_eai.kinds.loading import load_evals
from pytest_eai.records.endpoint import ROUTES
from pytest_eai.session.kinds import installed_kinds
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.server import serve
from pytest_eai.store.store import Store

WAIT, CHUNKS, GAP = 0.3, 20, 0.04
# Attempts queue for their slots, and a fifth of the requests must be sent again.
PACED = Deployment(latency=WAIT, chunks=CHUNKS, chunk_gap=GAP, server_errors=0.2)
TOLERANCE = 0.1


def reported_speed(_: Setting) -> Iterator[Figure]:
    """A reply takes the same time whatever its length, so the median length gives the true rate."""
    evals = load_evals(read_suite("lite"), installed_kinds())
    with scratch() as folder, serve(evals, dict.fromkeys(ROUTES, PACED)) as simulator:
        endpoints = {api: {"base_url": simulator.url(api), "api": api} for api in ROUTES}
        config = {"models": {"m": {"suite": "lite", "endpoints": endpoints}}}
        (folder / "endpoints.yaml").write_text(json.dumps(config))
        options = "--eai-eval=reasoning", "--eai-repeats=2", "--eai-json=report.json"
        run_to_end(measuring_command(*options), folder)
        report = json.loads((folder / "report.json").read_text())
        with closing(Store(folder / ".eai", create=False)) as store:
            stored = store.load(1).endpoints
    for result, measured in zip(report["endpoints"], stored, strict=True):
        lengths = [each.evidence.output_tokens for each in measured.results]
        true = WAIT, median(filter(None, lengths)) / (CHUNKS * GAP)
        found = [
            result["speed"][name]["median"] for name in ("first_token_seconds", "tokens_per_second")
        ]
        yield Figure(
            f"First token and tokens a second, on {result['api']}",
            f"{found[0]:.3f} s and {found[1]:.0f}; in truth {true[0]:.3f} s and {true[1]:.0f}",
            "within a tenth",
            all(abs(one / other - 1) < TOLERANCE for one, other in zip(found, true, strict=True)),
        )
