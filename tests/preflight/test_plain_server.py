"""Preflight against a sound server that has nothing optional."""

import json

import pytest

from pytest_eai.probes.preflight.run import run_preflight
from pytest_eai.probes.rehearsal import rehearse_probe
from pytest_eai.records.endpoint import Profile
from tests.wire.server import completion, serve

CHARS_PER_TOKEN = 3


def sound(usage):
    def respond(request):
        rehearsal = rehearse_probe(request.body["messages"], request.body.get("tools", ()))
        content, calls = (rehearsal.content, rehearsal.calls) if rehearsal else ("OK", ())
        room = request.body["max_tokens"] * CHARS_PER_TOKEN
        made = [{"function": {"name": name, "arguments": json.dumps(each)}} for name, each in calls]
        message = {"content": content[:room], "tool_calls": made}
        return completion(message, "length" if len(content) > room else "stop", usage=usage)

    return respond


@pytest.mark.parametrize("count", [None, 0, 1, 10])
async def test_missing_or_placeholder_usage_fails_nothing(count, tmp_path):
    with serve(sound({"prompt_tokens": count, "completion_tokens": count})) as server:
        (result,) = await run_preflight(
            [server.endpoint()],
            None,
            Profile(),
            longest_prompt_tokens=2000,
            concurrency=4,
            body_dir=tmp_path,
        )
    assert {check.name: check.status for check in result.checks if check.status != "passed"} == {
        "reasoning": "skipped",
        "reasoning effort": "skipped",
        "prompt tokens": "skipped",
    }
