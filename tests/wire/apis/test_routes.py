"""What is particular to Responses and Messages, against a scripted server."""

from dataclasses import replace

import pytest

from pytest_eai.records.endpoint import Profile
from pytest_eai.wire.curl import curl_command
from tests.wire.helpers import QUESTION, SETTINGS, ask, exchange_with, negotiated, reply_to, tool
from tests.wire.server import chunk, completion, error, serve, stream, whole

SIGNED = {"type": "thinking", "thinking": "Add.", "signature": "c2ln"}
REDACTED = {"type": "redacted_thinking", "data": "b3BhcXVl"}
USE = {"type": "tool_use", "id": "c1", "name": "add", "input": {"n": 4}}
ENCRYPTED = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "b3BhcXVl"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": "{}"}
DETAILS = [
    {"type": "reasoning.text", "text": "Add.", "signature": "c2ln", "index": 0},
    {"type": "reasoning.encrypted", "data": "b3BhcXVl", "index": 1},
]
CHAT_CALL = {"index": 0, "id": "c1", "function": {"name": "add", "arguments": "{}"}}
SAID = {"type": "message", "content": [{"type": "output_text", "text": "9"}]}


def message(*content, stop="end_turn", **usage):
    return whole(
        {"content": content or [{"type": "text", "text": "9"}], "stop_reason": stop, "usage": usage}
    )


def response(*output, status="completed", **fields):
    return whole({"output": output or [SAID], "status": status, **fields})


def events(*documents):
    return stream(*documents, done=False)


def block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": each} for each in deltas)


def item(index, fields):
    yield {"type": "response.output_item.added", "output_index": index, "item": fields}
    yield {"type": "response.output_item.done", "output_index": index, "item": fields}


TURNS = {
    "messages": ("messages", message(SIGNED, REDACTED, USE, stop="tool_use")),
    "messages-streamed": (
        "messages",
        events(
            {"type": "message_start", "message": {"content": []}},
            *block(
                0, {"type": "thinking", "thinking": ""}, {"thinking": "Add."}, {"signature": "c2ln"}
            ),
            *block(1, REDACTED),
            *block(2, USE | {"input": {}}, {"partial_json": '{"n":'}, {"partial_json": "4}"}),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        ),
    ),
    "responses": ("responses", response(ENCRYPTED, CALL)),
    "responses-streamed": (
        "responses",
        events(*item(0, ENCRYPTED), *item(1, CALL), {"type": "response.completed", "response": {}}),
    ),
    "chat": ("chat", completion({"reasoning_details": DETAILS, "tool_calls": [CHAT_CALL]})),
    "chat-streamed": (
        "chat",
        stream(
            chunk({"reasoning_details": [{"type": "reasoning.text", "text": "Ad", "index": 0}]}),
            chunk({"reasoning_details": [DETAILS[0] | {"text": "d."}]}),
            chunk({"reasoning_details": DETAILS[1:], "tool_calls": [CHAT_CALL]}, "tool_calls"),
        ),
    ),
}


@pytest.mark.parametrize(("api", "turn"), TURNS.values(), ids=TURNS)
async def test_reasoning_goes_back_exactly_as_it_came(api, turn):
    with serve(turn) as server:
        first = (await ask(server, tools=[tool()], api=api)).reply
        result = {"role": "tool", "tool_call_id": "c1", "content": "9"}
        await ask(server, [*QUESTION, first.as_message(), result], [tool()], api=api)
    sent = server.bodies[1]
    if api == "messages":
        assert sent["messages"][1]["content"] == [SIGNED, REDACTED, USE]
        assert sent["messages"][2]["content"][0]["tool_use_id"] == "c1"
    elif api == "responses":
        assert sent["input"][1] == ENCRYPTED
        assert [each["call_id"] for each in sent["input"][2:]] == ["c1", "c1"]
    else:
        assert sent["messages"][1]["reasoning_details"] == DETAILS


async def test_responses_stores_nothing_and_says_when_a_tool_is_not_strict():
    with serve(response()) as server:
        await ask(server, tools=[tool()], settings=replace(SETTINGS, strict=False), api="responses")
    (request,) = server.requests
    assert (request.path, request.body["store"]) == ("/v1/responses", False)
    assert request.body["tools"][0]["strict"] is False


async def test_cached_tokens_are_part_of_the_prompt_on_messages():
    counts = {"input_tokens": 5, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 95}
    assert (await reply_to(message(**counts), api="messages")).usage.prompt_tokens == 1000


@pytest.mark.parametrize(
    ("api", "cut"),
    [
        ("messages", message(stop="max_tokens")),
        ("messages", message(USE, stop="tool_use", output_tokens=1000)),
        (
            "responses",
            response(status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
        ),
        ("responses", response(usage={"output_tokens": 1000})),
        ("responses", response(SAID | {"status": "incomplete"})),
    ],
)
async def test_a_cut_reply_is_cut_whatever_the_server_calls_it(api, cut):
    assert (await reply_to(cut, api=api)).cut


@pytest.mark.parametrize(
    ("api", "broken", "cause"),
    [
        ("responses", events({"type": "response.output_text.delta", "delta": "9"}), "cut-stream"),
        ("responses", events({"type": "response.failed", "response": {}}), "server-error"),
        ("responses", events({"type": "error", "code": "rate_limit_exceeded"}), "rate-limit"),
        ("messages", events(*block(0, {"type": "text"}, {"text": "9"})), "cut-stream"),
        (
            "messages",
            events({"type": "error", "error": {"type": "overloaded_error"}}),
            "server-error",
        ),
    ],
)
async def test_a_broken_stream_is_retried_and_then_errored(api, broken, cause):
    exchange = await exchange_with(broken, api=api, retries=1)
    assert (exchange.failure.cause, exchange.retries) == (cause, 1)


@pytest.mark.parametrize(("api", "sound"), [("messages", message()), ("responses", response())])
async def test_a_setting_that_an_api_lacks_is_no_fallback(api, sound):
    def respond(request):
        return error(400, "Unknown parameter: min_p") if "min_p" in request.body else sound

    with serve(respond) as server:
        settings = await negotiated(server, Profile(min_p=0.05), api=api)
    assert settings.fallbacks == ()
    assert not {"min_p", "stream_options"} & server.bodies[-1].keys()


def test_a_curl_command_speaks_the_api_and_holds_no_key():
    with serve(message()) as server:
        keys = {"headers": {"x-api-key": "sk-in-a-header"}, "secrets": {"sk-in-a-header": "KEY"}}
        command = curl_command(
            server.endpoint(api="messages", **keys), {"messages": QUESTION, "stop": "x"}
        )
    assert all(part in command for part in ("/v1/messages", "anthropic-version", "stop_sequences"))
    assert "sk-in-a-header" not in command


async def test_a_call_with_broken_arguments_is_no_cut():
    broken = CALL | {"arguments": '{"n": <|', "status": "incomplete"}
    assert not (await reply_to(response(broken), api="responses")).cut


async def test_calls_that_are_known_only_by_their_call_ids_arrive_once_each():
    """As llama.cpp 9222 streams them."""
    calls = [
        {"type": "function_call", "call_id": f"fc_{n}", "name": "add", "arguments": f'{{"n":{n}}}'}
        for n in range(3)
    ]
    sent = []
    for call in calls:
        delta = {"item_id": call["call_id"], "delta": call["arguments"]}
        sent += [
            {"type": "response.output_item.added", "item": call | {"arguments": ""}},
            {"type": "response.function_call_arguments.delta", **delta},
        ]
    sent += [{"type": "response.output_item.done", "item": call} for call in calls]
    sent += [{"type": "response.completed", "response": {"output": calls}}]
    reply = await reply_to(events(*sent), api="responses")
    assert [(each.id, each.arguments) for each in reply.tool_calls] == [
        (call["call_id"], call["arguments"]) for call in calls
    ]
