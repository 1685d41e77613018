"""A real fault is classified, and never hidden or repaired."""

import asyncio
import gc
import itertools
import json
from dataclasses import replace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.reply import REPEAT_HEADER, SIMULATED_HEADER
from pytest_eai.wire.client import Client, Pacer
from tests.wire.helpers import (
    QUESTION,
    SETTINGS,
    ask,
    call,
    calls,
    exchange_with,
    raw,
    reply_to,
    tool,
    verdict,
)
from tests.wire.server import (
    Response,
    answer,
    chunk,
    completion,
    error,
    event,
    serve,
    stream,
    text,
    whole,
)

SOUND = stream(text("9"))
PARTIAL = text("partial", None)
HTML = b"<!DOCTYPE html><title>A timeout occurred</title>" + b"<p>more</p>" * 500


def only_the_task(response):
    return lambda request: response if request.body["messages"] == QUESTION else answer(request)


@pytest.mark.parametrize(
    "response",
    [
        *(stream(text("9", word)) for word in ("length", "max_tokens", "model_length")),
        stream(text("9", "tool_calls", usage={"completion_tokens": 1000})),
        stream(text("9", "length"), text("")),
    ],
)
async def test_a_cut_reply_is_graded_and_is_no_abstention(response):
    reply = await reply_to(response)
    assert (reply.content, reply.cut, reply.abstains) == ("9", True, False)


BROKEN = ["error", "abort", "aborted", "network_error", "insufficient_system_resource"]
RETRIED = {
    "cut-done-alone": (stream(PARTIAL), "cut-stream"),
    "cut-ends": (stream(PARTIAL, done=False), "cut-stream"),
    "cut-not-json": (stream(PARTIAL, b"data: {oops\n\n", text("")), "cut-stream"),
    "cut-closed": (stream(PARTIAL, done=False, ending="close"), "connection"),
    "error-event": (stream(PARTIAL, {"error": {"code": 502}}), "server-error"),
    "error-named-event": (stream(PARTIAL, b"event: error\ndata: gone\n\n"), "server-error"),
    "error-body": (whole({"error": {"code": 502}}), "server-error"),
    "error-extension": (stream(text("x", x_groq={"error": "over capacity"})), "server-error"),
    "no-choices": (whole({"id": "1", "choices": []}), "server-error"),
    "no-message": (whole({"choices": [{"finish_reason": "stop"}]}), "server-error"),
    **{f"finish-{word}": (stream(text("9", word)), "server-error") for word in BROKEN},
    "gateway-408": (error(408, "late"), "server-error"),
    "gateway-500": (error(500, "temperature sensor failed"), "server-error"),
    "gateway-reset": (stream(PARTIAL, done=False, ending="reset"), "connection"),
    "gateway-html-524": (raw(HTML, status=524), "server-error"),
    "gateway-html-200": (raw(HTML), "server-error"),
    "gateway-plain-200": (raw(b"upstream connect error"), "server-error"),
    "gateway-empty-200": (raw(), "server-error"),
}


@pytest.mark.parametrize(("response", "cause"), RETRIED.values(), ids=RETRIED)
async def test_retried_then_errored(response, cause):
    with serve(response, SOUND, response) as server:
        fixed, lost = await ask(server, retries=2), await ask(server, retries=2)
    assert (fixed.reply.content, fixed.retries) == ("9", 1)
    assert (verdict(lost), lost.reply, lost.retries) == (("errored", cause), None, 2)
    assert server.bodies == [server.bodies[0]] * 5


async def test_a_page_leaves_a_short_excerpt():
    failure = (await exchange_with(raw(HTML, status=524), retries=0)).failure
    assert "A timeout occurred" in failure.excerpt
    assert (len(failure.excerpt), failure.status) == (300, 524)


async def test_done_suffices_where_probes_got_no_finish_reason():
    settings = replace(SETTINGS, finish_reasons=False)
    assert (await reply_to(stream(PARTIAL), settings=settings)).content == "partial"
    cut = await exchange_with(stream(PARTIAL, done=False), settings=settings)
    assert verdict(cut) == ("errored", "cut-stream")


NOT_RETRIED = {
    "window-finish": (stream(text("", "model_context_window_exceeded")), "wrong", "context-limit"),
    "error-401": (stream({"error": {"code": 401}}), "fatal", "key"),
    "error-field": (stream(b'error: {"code": 401}\n\n'), "fatal", "key"),
    "error-402": (whole({"error": {"code": "402"}}), "fatal", "credit"),
    "filtered": (stream(text("", "content_filter")), "wrong", "filtered"),
    "filtered-sensitive": (stream(text("", "sensitive")), "wrong", "filtered"),
    "filtered-400": (error(400, "Blocked", code="content_filter"), "wrong", "filtered"),
    "filtered-403": (error(403, "Your input was flagged by moderation"), "wrong", "filtered"),
    "bad-call-400": (error(400, "Adjust it", code="tool_use_failed"), "wrong", "tool-arguments"),
    "credit-402": (error(402, "Pay"), "fatal", "credit"),
    "credit-quota": (error(429, "Exceeded", type="insufficient_quota"), "fatal", "credit"),
    "credit-balance": (error(429, "Insufficient balance"), "fatal", "credit"),
    "credit-plan": (error(413, "on tokens per minute (TPM): Limit 8000"), "fatal", "credit"),
    "credit-plan-429": (error(429, "Request too large on tokens per min (TPM)"), "fatal", "credit"),
    "denied-401": (error(401, "No"), "fatal", "key"),
    "denied-403": (error(403, "Invalid API key"), "fatal", "key"),
    "denied-404": (raw(b"404 page not found", status=404), "fatal", "not-found"),
    "denied-400": (error(400, "The model `m` does not exist"), "fatal", "not-found"),
    "no-tools-404": (
        error(404, "No endpoints found that support tool use"),
        "wrong",
        "tools-refused",
    ),
    "our-schema": (error(400, "Tool 0 has invalid 'parameters' schema"), "ungraded", "harness"),
    "our-name": (
        error(400, "Invalid 'tools[0].function.name': string does not match pattern."),
        "ungraded",
        "harness",
    ),
}


@pytest.mark.parametrize(("response", "effect", "cause"), NOT_RETRIED.values(), ids=NOT_RETRIED)
async def test_not_retried(response, effect, cause):
    with serve(response if effect == "fatal" else only_the_task(response)) as server:
        exchange = await ask(server, tools=[tool()])
    sent = [body for body in server.bodies if body["messages"] == QUESTION]
    assert (verdict(exchange), len(sent)) == ((effect, cause), 1)


@pytest.mark.parametrize(
    "leak",
    [
        "<|channel|>commentary",
        "commentary to=functions.add",
        "assistantfinal9",
        "<\uff5cDSML\uff5ctool_calls>",
        "< | DSML | invoke name=",
        "<\uff5ctool\u2581calls\u2581begin\uff5c>",
        "add<arg_key>n</arg_key>",
        '<tool_call>{"name": "add"}</tool_call>',
        "<function=add>",
        "<|tool_calls_section_begin|>",
        "<|tool_call_argument_begin|>",
        "[TOOL_CALLS]add",
    ],
)
async def test_markup_is_found_and_never_parsed(leak):
    reply = await reply_to(stream(*(text(letter, None) for letter in leak), text("")))
    assert (reply.content, reply.tool_calls, reply.abstains) == (leak, (), False)
    assert reply.markup in leak


async def test_in_a_name_or_left_in_the_reasoning():
    named = await reply_to(calls(call("{}", "add<|channel|>commentary")), tools=[tool()])
    assert (named.markup, named.tool_calls[0].name) == ("<|channel|>", "add<|channel|>commentary")
    drafted = {"reasoning": "<tool_call>add"}
    assert (await reply_to(completion(drafted))).markup == "<tool_call>"
    assert not (await reply_to(completion({**drafted, "tool_calls": [call("{}", "add")]}))).markup


@pytest.mark.parametrize(
    ("thought", "answer", "finish", "markup"),
    [
        ("Then I'll wrap it in the <tool_call> tags. Let me", None, "length", None),
        ("No tool fits, so I write no <tool_call> here.", "I cannot do that.", "stop", None),
        ('<tool_call>{"name": "add"}</tool_call>\n', "I will add them.", "stop", "<tool_call>"),
    ],
)
async def test_a_thought_about_the_tags_is_no_leak(thought, answer, finish, markup):
    reply = await reply_to(completion({"reasoning": thought, "content": answer}, finish))
    assert reply.markup == markup


async def test_a_marker_that_the_prompt_has_is_no_leak():
    messages = [{"role": "user", "content": "What does <tool_call> mean?"}]
    reply = await reply_to(stream(text("<tool_call> opens a call")), messages=messages)
    assert reply.abstains


@pytest.mark.parametrize("parts", [['{"n": 5'], ['{"n":5}', '{"n":5}'], ["[5]"], ['{"n": NaN}']])
async def test_broken_arguments_stay_broken_and_their_replay_is_wrong(parts):
    response = calls(*(call(part, "add", index=0, id="a") for part in parts))
    with serve(response, error(400, "Expecting ',' delimiter")) as server:
        reply = (await ask(server, tools=[tool()])).reply
        replay = await ask(server, [*QUESTION, reply.as_message()], [tool()])
    [broken] = reply.tool_calls
    assert (broken.arguments, broken.parsed_arguments()) == ("".join(parts), None)
    assert verdict(replay) == ("wrong", "tool-arguments")
    assert len(server.requests) == 4  # the refusal has to show twice more, and nothing is varied


async def test_types_are_never_coerced():
    reply = await reply_to(calls(call('{"n": "5"}', "add")), tools=[tool()])
    assert reply.tool_calls[0].parsed_arguments() == {"n": "5"}


async def test_an_empty_answer_is_not_drawn_again():
    reply = await reply_to(stream(chunk({"reasoning": "It is 9"}, "stop")))
    assert (reply.content, reply.abstains) == ("", False)


class RecordingPacer(Pacer):
    def __init__(self, free=0):
        super().__init__()
        self.waits, self.readies, self.free = [], 0, free

    async def ready(self):
        self.readies += 1

    async def rate_limited(self, wait, asked):
        self.waits.append(wait if asked else None)
        return len(self.waits) <= self.free


async def paced(pacer, *script, **endpoint):
    with serve(*script) as server:
        async with Client(server.endpoint(**endpoint), SETTINGS, pacer) as client:
            return await client.exchange(QUESTION)


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "2"}, 2),
        ({"Retry-After": "0.5"}, 0.5),
        ({"retry-after-ms": "250", "Retry-After": "1"}, 0.25),
        ({"x-ratelimit-reset-tokens": "1.5s"}, 1.5),
        ({"x-ratelimit-reset-requests": "2m3s", "x-ratelimit-remaining-requests": "0"}, 123),
        ({"x-ratelimit-reset-requests": "9h", "x-ratelimit-remaining-requests": "7"}, None),
        ({"Retry-After": "nan"}, None),
        ({}, None),
    ],
)
async def test_the_pacer_hears_the_wait_that_was_asked(headers, wait):
    pacer = RecordingPacer()
    exchange = await paced(pacer, error(429, "Slow down", headers), SOUND)
    assert (pacer.waits, pacer.readies, exchange.reply.content) == ([wait], 2, "9")


async def test_a_date_is_read_by_the_servers_clock():
    dates = {
        "Date": "Wed, 01 Jan 2020 00:00:00 GMT",
        "Retry-After": "Wed, 01 Jan 2020 00:00:07 GMT",
    }
    pacer = RecordingPacer()
    await paced(pacer, error(429, "Slow down", dates), SOUND)
    assert pacer.waits == [7]


async def test_no_retry_is_spent_while_the_endpoint_makes_progress():
    limited = [
        error(429, "Too many tokens: max_tokens a minute are at most 500"),
        stream({"error": {"message": "Rate limit hit"}}),
    ] * 3
    assert (await paced(RecordingPacer(free=6), *limited, SOUND, retries=1)).retries == 6
    stuck = await paced(RecordingPacer(), *limited, SOUND, retries=1)
    assert (verdict(stuck), stuck.retries) == (("errored", "rate-limit"), 1)


async def test_a_wait_of_hours_is_neither_sat_out_nor_cut_short():
    exchange = await exchange_with(error(429, "Later", {"Retry-After": "86400"}), SOUND)
    assert (verdict(exchange), exchange.retries) == (("errored", "rate-limit"), 0)


async def test_a_402_with_retry_after_is_retried():
    exchange = await exchange_with(error(402, "Settling", {"Retry-After": "0"}), SOUND)
    assert exchange.reply.content == "9"


@pytest.mark.parametrize(
    ("response", "alone", "cause"),
    [
        (error(403, "No"), ("errored", "refused"), "key"),
        (error(400, "Missing key 'description'"), ("errored", "refused"), "key"),
        (error(400, "Insufficient funds"), ("errored", "refused"), "credit"),
        (error(403, "Suspended under our usage policy"), ("wrong", "filtered"), "key"),
    ],
)
async def test_a_vague_status_is_fatal_only_if_every_request_gets_it(response, alone, cause):
    assert verdict(await exchange_with(only_the_task(response))) == alone
    assert verdict(await exchange_with(response)) == ("fatal", cause)


@pytest.mark.parametrize("said", ["Insufficient funds", "It was flagged", "The input is too long"])
@pytest.mark.parametrize(("status", "cause"), [(400, "refused"), (500, "server-error")])
async def test_what_an_error_quotes_of_the_task_is_not_its_cause(said, status, cause):
    messages = [{"role": "user", "content": f'The bank wrote:\n"{said}". What now?'}]
    exchange = await exchange_with(error(status, f"Cannot render {messages}"), messages=messages)
    assert verdict(exchange) == ("errored", cause)


async def test_a_filter_may_quote_the_task():
    refusal = error(400, f"Flagged: {QUESTION}")
    assert verdict(await exchange_with(only_the_task(refusal))) == ("wrong", "filtered")


@pytest.mark.parametrize("status", [400, 403, 502])
async def test_a_rate_limit_under_another_status(status):
    pacer = RecordingPacer(free=1)
    exchange = await paced(pacer, error(status, "Upstream RateLimitError"), SOUND, retries=0)
    assert (pacer.waits, exchange.reply.content) == ([None], "9")


@pytest.mark.parametrize("filler", [b": keep-alive\n\n", event(chunk({"content": ""}))])
@pytest.mark.parametrize("first", [b"", event(PARTIAL)])
async def test_keep_alives_do_not_hide_a_stall(first, filler):
    def stalls(_):
        return Response(itertools.chain([first], itertools.cycle([filler, 0.01])))

    exchange = await exchange_with(stalls, stall_timeout=0.05, retries=1)
    assert (verdict(exchange), exchange.retries) == (("errored", "stall"), 1)


async def test_a_reply_may_outlast_the_stall_timeout():
    async def trickle(request):  # on the client's loop, so that neither is held up alone
        response = web.StreamResponse()
        await response.prepare(request)
        for _ in range(50):
            await response.write(event(text("a", None)))
            await asyncio.sleep(0.02)
        await response.write_eof(event(text("")))
        return response

    app = web.Application()
    app.router.add_post("/chat/completions", trickle)
    async with TestServer(app, host="127.0.0.1") as server:
        endpoint = Endpoint("a", f"http://127.0.0.1:{server.port}", "m", stall_timeout=0.7)
        async with Client(endpoint, SETTINGS) as client:
            exchange = await client.exchange(QUESTION)
    assert (exchange.reply.content, exchange.retries) == ("a" * 50, 0)


async def test_an_unknown_refusal_is_errored_and_quoted_and_changes_nothing():
    with serve(lambda request: error(400, f"Bad: {json.dumps(request.body)}")) as server:
        async with Client(server.endpoint(), SETTINGS) as client:
            exchange = await client.exchange(QUESTION, [tool()])
    assert (verdict(exchange), client.settings) == (("errored", "refused"), SETTINGS)
    assert exchange.failure.excerpt.startswith("Bad: {")
    assert exchange.request == server.bodies[0]


@pytest.mark.usefixtures("waits_for_the_end")
async def test_the_request_asks_for_the_most_with_no_seed_or_stop():
    with serve(stream(text("9"), headers={SIMULATED_HEADER: "1"})) as server:
        async with Client(server.endpoint(base_url=f"{server.url}?v=1"), SETTINGS) as client:
            first = await client.exchange(QUESTION, [tool()], repeat=3)
            again = await client.resend(first.request)
    assert server.bodies[1] == server.bodies[0]
    assert server.bodies[0] == {
        "model": "m",
        "messages": QUESTION,
        "tools": [{"type": "function", "function": {**tool()["function"], "strict": True}}],
        "tool_choice": "auto",
        "temperature": 0.6,
        "reasoning_effort": "high",
        "max_tokens": 1000,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    one, two = server.requests
    assert (one.path, one.headers[REPEAT_HEADER]) == ("/v1/chat/completions?v=1", "3")
    assert one.port == two.port, "the connection is used again"
    assert again.reply == first.reply
    assert first.reply.simulated


async def test_a_cancelled_request_leaves_the_client_usable():
    with serve(stream(PARTIAL, done=False, ending="hang"), SOUND) as server:
        async with Client(server.endpoint(), SETTINGS) as client:
            waiting = asyncio.ensure_future(client.exchange(QUESTION))
            while not server.requests:
                await asyncio.sleep(0.005)
            waiting.cancel()
            with pytest.raises(asyncio.CancelledError):
                await waiting
            assert (await client.exchange(QUESTION)).reply.content == "9"


async def test_a_request_that_is_cancelled_as_it_connects_ends_and_leaves_no_socket_open(recwarn):
    with serve(Response(ending="hang")) as server:
        for turns in range(25):
            async with Client(server.endpoint(), SETTINGS) as client:
                waiting = asyncio.ensure_future(client.exchange(QUESTION))
                for _ in range(turns):
                    await asyncio.sleep(0)
                waiting.cancel()
                await asyncio.wait([waiting], timeout=30)
                assert waiting.cancelled()
    gc.collect()
    assert [str(each.message) for each in recwarn] == []


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "This request violates our content guidelines."),
        (400, "The prompt violates the acceptable use policy."),
        (403, "Request blocked by guardrail"),
    ],
)
async def test_moderation_in_other_words(status, words):
    refusal = only_the_task(error(status, words))
    assert verdict(await exchange_with(refusal)) == ("wrong", "filtered")
