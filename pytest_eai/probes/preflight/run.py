"""Runs every check on every endpoint, side by side."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from pytest_eai.probes.preflight import prompts
from pytest_eai.probes.preflight.context import LengthChecks
from pytest_eai.probes.preflight.output import check_output
from pytest_eai.probes.preflight.reasoning import Thinker, check_effort, check_reasoning
from pytest_eai.probes.preflight.subject import NoReply, Subject
from pytest_eai.probes.preflight.tools import check_calls, check_result_turn
from pytest_eai.probes.preflight.trial import Finding
from pytest_eai.records.endpoint import Endpoint, Profile
from pytest_eai.records.errors import UsageError
from pytest_eai.records.preflight import Check, EndpointChecks
from pytest_eai.records.reply import Failure, RequestFailed
from pytest_eai.records.settings import Settings
from pytest_eai.records.values import JsonObject, digest
from pytest_eai.wire.curl import curl_command
from pytest_eai.wire.negotiation import negotiate

_SETTINGS = "settings"
_CALLS = {
    "single call": prompts.SINGLE,
    "parallel calls": prompts.PARALLEL,
    "typed call": prompts.TYPED,
}
_LONGEST_INLINE_BODY = 1500

_Pending = Callable[[], Awaitable[Finding]]


async def run_preflight(
    endpoints: Sequence[Endpoint],
    reference: Endpoint | None,
    profile: Profile,
    *,
    longest_prompt_tokens: int,
    concurrency: int,
    body_dir: Path,
) -> tuple[EndpointChecks, ...]:
    """The reference comes first, and is not gated. Long request bodies go to `body_dir`."""
    meet = partial(_meet, profile=profile, concurrency=concurrency)
    meeting_reference = asyncio.ensure_future(meet(reference)) if reference else None

    async def examine(endpoint: Endpoint) -> EndpointChecks:
        is_reference = endpoint is reference
        gated = endpoint.gate and not is_reference
        own = await (meeting_reference if meeting_reference and is_reference else meet(endpoint))
        if isinstance(own, Failure):
            check = Check(_SETTINGS, "unmeasured", str(own))
            return EndpointChecks(endpoint.name, gated, (check,), simulated=own.simulated)
        other = await meeting_reference if meeting_reference and not is_reference else None
        examination = _Examination(own, other if isinstance(other, Thinker) else None, body_dir)
        checks = await examination.checks(longest_prompt_tokens)
        settings = own.subject.settings
        return EndpointChecks(endpoint.name, gated, checks, settings.shown(), settings.simulated)

    everyone = [reference, *endpoints] if reference else endpoints
    return tuple(await asyncio.gather(*map(examine, everyone)))


async def _meet(endpoint: Endpoint, *, profile: Profile, concurrency: int) -> Thinker | Failure:
    try:
        settings = await negotiate(endpoint, profile)
    except RequestFailed as error:
        return error.failure
    return Thinker(Subject(endpoint, profile, settings, concurrency))


class _Examination:
    def __init__(self, own: Thinker, reference: Thinker | None, body_dir: Path) -> None:
        self._own = own
        self._reference = reference
        self._body_dir = body_dir
        # On few slots a check's tries then follow each other, and hit the server's prompt cache.
        self._running = asyncio.Semaphore(own.subject.concurrency)

    async def checks(self, longest: int) -> tuple[Check, ...]:
        subject = self._own.subject
        reference = self._reference.subject if self._reference else None
        pending: dict[str, _Pending] = {
            "reasoning": partial(check_reasoning, self._own, self._reference),
            "reasoning effort": partial(check_effort, self._own, self._reference),
        }
        for name, prompt in _CALLS.items():
            for mode, streamed in (("streamed", True), ("unstreamed", False)):
                pending[f"{name}, {mode}"] = partial(
                    check_calls, subject, reference, prompt=prompt, streamed=streamed
                )
        lengths = LengthChecks(subject, reference, longest)
        pending |= {
            "tool result": partial(check_result_turn, subject, reference),
            "output limit": partial(check_output, subject, reference),
            "recall": lengths.recall,
            "prompt tokens": lengths.prompt_tokens,
        }
        checks = await asyncio.gather(*(self._check(*item) for item in pending.items()))
        return (_accepted(subject.settings), *checks)

    async def _check(self, name: str, check: _Pending) -> Check:
        async with self._running:
            began = time.monotonic()
            try:
                finding = await check()
            except NoReply as no_reply:
                finding = Finding("unmeasured", str(no_reply), no_reply.request)
        curl = self._curl(name, finding.request) if finding.request else None
        return Check(name, finding.status, finding.detail, curl, time.monotonic() - began)

    def _curl(self, check: str, request: JsonObject) -> str:
        endpoint, body = self._own.subject.endpoint, json.dumps(request)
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


def _accepted(settings: Settings) -> Check:
    """A fallback is the method's own answer to a refusal. Later checks show if it does harm."""
    changes = [f"{each.setting} {each.used} for {each.wanted}" for each in settings.fallbacks]
    if settings.tools_refused:
        changes.append("no tools, which it refuses")
    detail = f"fell back to {'; '.join(changes)}" if changes else "all accepted"
    return Check(_SETTINGS, "passed", detail)
