"""Runs every probe on one endpoint, side by side."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from pytest_eai.checks.client import NoReply
from pytest_eai.checks.preflight import prompts
from pytest_eai.checks.preflight.context import LengthChecks
from pytest_eai.checks.preflight.misses import ProbeFinding
from pytest_eai.checks.preflight.output import check_output
from pytest_eai.checks.preflight.reasoning import ReasoningSampler, check_effort, check_reasoning
from pytest_eai.checks.preflight.tools import check_calls, check_result_turn
from pytest_eai.records.errors import UsageError
from pytest_eai.records.probes import ProbeResult, ProbeSet
from pytest_eai.records.settings import Settings
from pytest_eai.records.values import JsonObject, digest
from pytest_eai.wire.curl import curl_command

SETTINGS = "settings"
_CALLS = {
    "single call": prompts.SINGLE,
    "parallel calls": prompts.PARALLEL,
    "typed call": prompts.TYPED,
}
_LONGEST_INLINE_BODY = 1500

_Pending = Callable[[], Awaitable[ProbeFinding]]


async def run_probes(
    own: ReasoningSampler,
    reference: ReasoningSampler | None,
    longest_prompt_tokens: int,
    body_dir: Path,
) -> ProbeSet:
    """Long request bodies go to `body_dir`."""
    results = await _Probes(own, reference, body_dir).run(longest_prompt_tokens)
    return ProbeSet(results, own.client.input_tokens, own.client.output_tokens)


class _Probes:
    def __init__(
        self, own: ReasoningSampler, reference: ReasoningSampler | None, body_dir: Path
    ) -> None:
        self._own = own
        self._reference = reference
        self._body_dir = body_dir
        # On few slots a check's tries then follow each other, and hit the server's prompt cache.
        self._running = asyncio.Semaphore(own.client.concurrency)

    async def run(self, longest: int) -> tuple[ProbeResult, ...]:
        client = self._own.client
        reference = self._reference.client if self._reference else None
        pending: dict[str, _Pending] = {
            "reasoning": partial(check_reasoning, self._own, self._reference),
            "reasoning effort": partial(check_effort, self._own, self._reference),
        }
        for name, prompt in _CALLS.items():
            for mode, streamed in (("streamed", True), ("unstreamed", False)):
                pending[f"{name}, {mode}"] = partial(
                    check_calls, client, reference, prompt=prompt, streamed=streamed
                )
        lengths = LengthChecks(client, reference, longest)
        pending |= {
            "tool result": partial(check_result_turn, client, reference),
            "output limit": partial(check_output, client, reference),
            "recall": lengths.recall,
            "prompt tokens": lengths.prompt_tokens,
        }
        checks = await asyncio.gather(*(self._check(*item) for item in pending.items()))
        return (_accepted(client.settings), *checks)

    async def _check(self, name: str, check: _Pending) -> ProbeResult:
        async with self._running:
            began = time.monotonic()
            try:
                finding = await check()
            except NoReply as no_reply:
                finding = ProbeFinding("unmeasured", str(no_reply), no_reply.request)
        curl = self._curl(name, finding.request) if finding.request else None
        return ProbeResult(name, finding.status, finding.detail, curl, time.monotonic() - began)

    def _curl(self, check: str, request: JsonObject) -> str:
        endpoint, body = self._own.client.endpoint, json.dumps(request)
        if len(body) <= _LONGEST_INLINE_BODY:
            return curl_command(endpoint, request)
        # The digest keeps apart names that differ only in what a file name cannot hold.
        stem = re.sub(r"\W+", "-", f"{endpoint.name[:40]}-{check}", flags=re.ASCII).strip("-")
        path = self._body_dir / f"{stem}-{digest(endpoint.name)[:6]}.json"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(body, encoding="ascii")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        return curl_command(endpoint, request, body_file=str(path))


def _accepted(settings: Settings) -> ProbeResult:
    """A fallback is the method's own answer to a refusal. Later checks show if it does harm."""
    changes = [f"{each.setting} {each.used} for {each.wanted}" for each in settings.fallbacks]
    if settings.tools_refused:
        changes.append("no tools, which it refuses")
    detail = f"fell back to {'; '.join(changes)}" if changes else "all accepted"
    return ProbeResult(SETTINGS, "passed", detail)
