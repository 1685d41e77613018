"""Real servers' replies, sent again a few bytes at a time."""

import json

import pytest

from pytest_eai.records.reply import Usage
from pytest_eai.wire.client import Client
from tests.shared_data import SHARED_DATA, needs_shared_data
from tests.wire.helpers import SETTINGS, fallbacks, negotiated, verdict
from tests.wire.server import Response, serve

pytestmark = needs_shared_data

CAPTURES = SHARED_DATA / "captures"
OSLO, ROME = {"city": "Oslo"}, {"city": "Rome"}


def captured(name):
    head = json.loads((CAPTURES / f"{name}.json").read_text())
    body = (CAPTURES / f"{name}.body").read_bytes()
    pieces = [body[start : start + 23] for start in range(0, len(body), 23)]
    return head["request"], Response(pieces, head["status"], {"Content-Type": head["content_type"]})


async def replayed(name):
    request, response = captured(name)
    with serve(response) as server:
        async with Client(server.endpoint(retries=0), SETTINGS) as client:
            return await client.resend(request or {})


@pytest.mark.parametrize(
    ("name", "content", "arguments", "cut"),
    [
        ("ollama-text", "The capital of France is Paris.", [], False),
        ("ollama-length-stream", "1. One\n", [], True),
        ("ollama-tool", "", [OSLO], False),
        ("ollama-tool-stream", "", [OSLO], False),
        ("ollama-tool-result", "", [ROME], False),
        ("ollama-tool-cut", "", [], True),
        ("llamacpp-text-stream", "The capital of France is Paris.", [], False),
        ("llamacpp-tool-stream", "", [OSLO], False),
        ("llamacpp-tool-cut", "", [None], True),
        ("llamacpp-unknown-model", "The capital", [], True),
    ],
)
async def test_replies(name, content, arguments, cut):
    reply = (await replayed(name)).reply
    assert (reply.content, reply.cut, reply.model) == (content, cut, "good")
    assert [call.parsed_arguments() for call in reply.tool_calls] == arguments
    assert reply.streamed == name.endswith("stream")
    assert reply.usage != Usage()


async def test_silent_truncation_shows_only_in_the_usage():
    exchange = await replayed("ollama-over-context")
    assert (exchange.failure, exchange.reply.usage.prompt_tokens) == (None, 512)


@pytest.mark.parametrize(
    ("name", "effect", "cause"),
    [
        ("llamacpp-over-context", "wrong", "context-limit"),
        ("ollama-unknown-model", "fatal", "not-found"),
        ("ollama-rejected-param", "errored", "refused"),
        ("ollama-models", "errored", "server-error"),
        ("llamacpp-models", "errored", "server-error"),
    ],
)
async def test_failures(name, effect, cause):
    assert verdict(await replayed(name)) == (effect, cause)


async def test_a_refusal_that_names_no_field_is_negotiated():
    refusal, reply = captured("ollama-rejected-param")[1], captured("ollama-tool-stream")[1]
    with serve(lambda request: refusal if "reasoning_effort" in request.body else reply) as server:
        assert fallbacks(await negotiated(server)) == {"reasoning_effort": "not sent"}
