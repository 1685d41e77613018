"""Past a limit, one quick refusal. The limits are lowered here, so that little has to be sent."""

import gzip
import itertools
import tracemalloc

import pytest

from pytest_eai.wire import limits
from tests.wire.helpers import call, calls, exchange_with, raw, reply_to, verdict
from tests.wire.server import Response, chunk, event, stream, text

GZIP = {"Content-Encoding": "gzip"}
ENDLESS = {
    "bytes": ("REPLY_BYTES", b"", b": keep-alive\n\n"),
    "events": ("REPLY_EVENTS", b"", event(chunk())),
    "text": ("KEPT_CHARS", b"", event(text("la", None))),
    "calls": ("TOOL_CALLS", b"", event(chunk({"tool_calls": [call("{}", "add")]}))),
    "one line": ("EVENT_BYTES", b"data: ", b"x"),
    "one event": ("EVENT_BYTES", b"", b"data: x\n"),
    "one comment": ("EVENT_BYTES", b": ", b"x"),
    "a whole body": ("EVENT_BYTES", b'{"choices": "', b"x"),
}


@pytest.mark.parametrize(("limit", "first", "repeated"), ENDLESS.values(), ids=ENDLESS)
async def test_an_endless_reply_ends(limit, first, repeated, monkeypatch):
    monkeypatch.setattr(limits, limit, 1000)
    pieces = itertools.chain([first], itertools.repeat(repeated * 100))
    exchange = await exchange_with(Response(pieces))
    assert (verdict(exchange), exchange.retries) == (("errored", "oversized"), 0)


async def test_an_endless_trickle_ends(monkeypatch):
    monkeypatch.setattr(limits, "REPLY_SECONDS", 0.1)
    exchange = await exchange_with(Response(itertools.cycle([event(text("la", None)), 0.01])))
    assert verdict(exchange) == ("errored", "oversized")


async def test_an_endless_error_ends():
    exchange = await exchange_with(Response(itertools.repeat(b"x" * 65536), 500), retries=0)
    assert verdict(exchange) == ("errored", "server-error")


async def test_a_compressed_reply_is_not_inflated_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "EVENT_BYTES", limits.MIB)
    bomb = raw(gzip.compress(b"data: " + bytes(48 * limits.MIB)), headers=GZIP)
    tracemalloc.start()
    try:
        exchange = await exchange_with(bomb)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert verdict(exchange) == ("errored", "oversized")
    assert peak < 24 * limits.MIB


async def test_a_reply_that_is_not_compressed_as_labelled():
    exchange = await exchange_with(raw(event(text("9")), headers=GZIP), retries=0)
    assert verdict(exchange) == ("errored", "server-error")


def nested(depth):
    return '{"a":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


@pytest.mark.parametrize("depth", [limits.JSON_DEPTH + 1, 100_000])
async def test_deep_nesting_is_refused(depth):
    for body in (nested(depth), f"data: {nested(depth)}\n\n"):
        assert verdict(await exchange_with(raw(body.encode()))) == ("errored", "oversized")
    assert (await exchange_with(raw(nested(depth).encode(), status=400))).failure


async def test_arguments_are_held_to_the_same_depth():
    assert (await reply_to(calls(call(nested(limits.JSON_DEPTH), "add")))).tool_calls
    deeper = await exchange_with(calls(call(nested(limits.JSON_DEPTH + 1), "add")))
    assert verdict(deeper) == ("errored", "oversized")


async def test_a_model_that_repeats_a_bracket_is_merely_wrong():
    reply = await reply_to(calls(call("[" * 100_000, "add")))
    assert reply.tool_calls[0].parsed_arguments() is None


async def test_a_long_fast_stream_arrives_whole():
    reply = await reply_to(stream(*[event(text("la " * 100, None)) * 500] * 20, text("")))
    assert reply.content == "la " * 1_000_000
