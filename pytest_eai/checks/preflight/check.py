"""--eai-preflight: the probes alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_eai.checks.base import Check, LiveEndpoint, LiveRun
from pytest_eai.checks.client import ProbeClient
from pytest_eai.checks.preflight.reasoning import ReasoningSampler
from pytest_eai.checks.preflight.run import SETTINGS, run_probes
from pytest_eai.records.probes import ProbeResult, ProbeSet
from pytest_eai.records.run import Measurement, Method, Run, SuiteInfo
from pytest_eai.records.summary import DriftSummary, Outline
from pytest_eai.records.words import sentence
from pytest_eai.scoring.comparison import Comparison
from pytest_eai.scoring.eval_results import EvalResults


class Preflight(Check):
    name: Method = "preflight"
    own_suite = SuiteInfo(name="preflight", version="1", evals=())
    stored = False
    needs_reference = False
    probes_long_prompts = True
    refuses = ("--eai-plan", "--eai-save-reference")
    why_it_refuses = "only runs its probes"

    def __init__(self) -> None:
        self._samplers: dict[str, ReasoningSampler] = {}

    def announcement(self, run: Run, attempts: int) -> str:
        return f"preflight of {', '.join(each.name for each in run.endpoints)}: about a minute"

    async def measure(self, own: LiveEndpoint, run: LiveRun) -> None:
        if sampler := await self._sampler(own, run):
            own.activity = "probing"
            reference = None if own is run.reference else await self._sampler(run.reference, run)
            probes = await run_probes(
                sampler, reference, run.longest_prompt_tokens, run.directory / "preflight"
            )
        else:
            probes = ProbeSet((ProbeResult(SETTINGS, "unmeasured", own.stopped or ""),))
        own.keep(replace(own.probed, probes=probes))

    async def _sampler(self, live: LiveEndpoint | None, run: LiveRun) -> ReasoningSampler | None:
        """One for each endpoint, so that all share the reference's slots and replies."""
        if live is None or (settings := await live.negotiated()) is None:
            return None
        client = ProbeClient(live.endpoint, run.profile, settings, live.concurrency)
        return self._samplers.setdefault(live.endpoint.name, ReasoningSampler(client))

    def compare(
        self,
        run: Run,
        endpoint: Measurement,
        references: Sequence[EvalResults],
        drift: DriftSummary | None,
    ) -> Comparison:
        """It passes only on what was measured. No score stands behind it, so it has no verdict."""
        if endpoint.probes is None:
            reason = sentence(endpoint.stopped or "No probe was sent")
            return Comparison((), {}, "none", "undecided", reason)
        statuses = {result.status for result in endpoint.probes.results}
        if "failed" in statuses:
            return Comparison((), {}, "none", "fail", None)
        is_measured = "passed" in statuses and "unmeasured" not in statuses
        return Comparison((), {}, "none", "pass" if is_measured else "undecided", None)

    def outline(self, suite: SuiteInfo) -> Outline:
        return Outline("Preflight", ("probes",))

    def remarks(self, run: Run) -> Iterator[str]:
        results = [
            result for each in run.endpoints if each.probes for result in each.probes.results
        ]
        if any(result.status == "excused" for result in results):
            yield "An excused probe fails at the reference too."
