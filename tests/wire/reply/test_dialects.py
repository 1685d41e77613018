"""Harmless dialects give the same result as a clean reply."""

import gzip
import json
import re

import pytest

from pytest_eai.records.reply import Usage
from tests.wire.helpers import QUESTION, ask, call, calls, raw, reply_to, tool
from tests.wire.server import DONE, chunk, completion, event, serve, stream, text

NINE = event(text("9"))
TWO_LINES = NINE.replace(b'"choices":', b'"choices":\ndata:')
BOM = b"\xef\xbb\xbf"
PAUSE = 0.005


def cases(**by_id):
    return [pytest.param(case, id=name) for name, case in by_id.items()]


@pytest.mark.parametrize(
    "response",
    cases(
        crlf=raw((NINE + DONE).replace(b"\n", b"\r\n")),
        cr=raw((NINE + DONE).replace(b"\n", b"\r")),
        split=raw(b'data: {"choices":\r', PAUSE, b"\n" + TWO_LINES.split(b"\n", 1)[1]),
        comments=raw(b": keep-alive\n\nid: 1\nretry: 5\n\n: PROCESSING\n\ndata:\n\n", NINE),
        pings=raw(b'event: ping\ndata: {"type":"ping"}\n\nevent: ping\ndata: hi\n\n', NINE),
        before_json=raw(b": PROCESSING\n\n", b"\n \n", *completion({"content": "9"}).pieces),
        no_space=raw(NINE.replace(b"data: ", b"data:"), b"data:[DONE]\n\n"),
        two_lines=raw(TWO_LINES),
        bom=raw(BOM[:1], BOM[1:], NINE),
        no_done=raw(NINE),
        no_blank_line=raw(NINE.rstrip()),
        closed=raw(NINE.rstrip(), ending="close"),
        half_of_the_usage=raw(NINE, b'data: {"usage": {"prom', ending="close"),
        left_open=raw(NINE, DONE, ending="hang"),
        sse_labelled_json=raw(NINE, headers={"Content-Type": "application/json"}),
        no_choices=stream({"choices": [], "prompt_filter_results": []}, text("9"), {"choices": []}),
        nulls=stream(
            chunk({"content": None, "role": None, "tool_calls": None}, usage=None, error=None),
            {"choices": [{"delta": None}], "novel": [1]},
            text("9"),
        ),
        empty_finish_reason=stream(text("", finish=""), text("9")),
        gzip=raw(gzip.compress(NINE + DONE), headers={"Content-Encoding": "gzip"}),
        message_repeated_at_the_end=stream(
            text("9", None), {"choices": [{"message": {"content": "9"}, "finish_reason": "stop"}]}
        ),
    ),
)
async def test_framing(response):
    reply = await reply_to(response)
    assert (reply.content, reply.finish_reason, reply.tool_calls) == ("9", "stop", ())


async def test_always_utf8_and_only_cr_and_lf_end_a_line():
    content = "é\u2028\u2029\x85\x0b終"
    body = f"data: {json.dumps(text(content), ensure_ascii=False)}\n\n".encode()
    middle = body.index("é".encode()) + 1
    latin = {"Content-Type": "text/event-stream; charset=latin-1"}
    reply = await reply_to(raw(body[:middle], PAUSE, body[middle:], headers=latin))
    assert reply.content == content


async def test_a_finish_reason_then_silence_is_complete(monkeypatch):
    monkeypatch.setattr("pytest_eai.wire.limits.AFTER_FINISH_SECONDS", 0.05)
    reply = await reply_to(raw(NINE, ending="hang"))
    assert reply.content == "9"


async def test_a_whole_completion_answers_a_request_to_stream():
    with serve(completion({"content": "9"}), stream(text("9"))) as server:
        first, second = await ask(server), await ask(server, overrides={"stream": False})
    assert (first.reply.content, first.reply.streamed) == ("9", False)
    assert (second.reply.content, second.reply.streamed) == ("9", True)
    assert [body["stream"] for body in server.bodies] == [True, False]
    assert "stream_options" not in server.bodies[1]


USAGE = {
    "prompt_tokens": 7,
    "completion_tokens": 5,
    "completion_tokens_details": {"reasoning_tokens": 3},
}


@pytest.mark.parametrize(
    "response",
    cases(
        after=stream(text("9"), PAUSE, {"choices": [], "usage": USAGE}),
        on_the_finish=stream(text("9", usage=USAGE)),
        extension=stream(text("9", x_groq={"usage": USAGE})),
        total=stream(text("9", usage=USAGE | {"total_tokens": 12})),
        reasoning_beside=stream(
            text("9", usage=USAGE | {"completion_tokens": 2, "total_tokens": 12})
        ),
        running=stream(text("", None, usage={"completion_tokens": 4}), text("9", usage=USAGE)),
    ),
)
async def test_the_last_usage_counts(response):
    assert (await reply_to(response)).usage == Usage(7, 5, 3)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": "7", "completion_tokens": 1e999}])
async def test_no_usage_is_unknown(usage):
    assert (await reply_to(stream(text("9", usage=usage)))).usage == Usage(None, None, None)


@pytest.mark.parametrize("word", ["eos", "end", "end_turn", "STOP", "function_call", "stop", "odd"])
async def test_calls_count_whatever_the_finish_reason(word):
    reply = await reply_to(calls(call("{}", "add", index=0), finish=word))
    assert (reply.finish_reason, len(reply.tool_calls), reply.cut) == (word, 1, False)
    assert reply.unknown_finish == (word == "odd")


@pytest.mark.parametrize(
    ("delta", "field"),
    [
        ({"reasoning_content": "Hm"}, "reasoning_content"),
        ({"reasoning": "Hm"}, "reasoning"),
        ({"reasoning_details": [{"text": "Hm"}, {"data": "sealed"}]}, "reasoning_details"),
        ({"reasoning": "Hm", "reasoning_details": [{"text": "Hm"}]}, "reasoning"),
        ({"reasoning": "Hm", "reasoning_content": "Hm"}, "reasoning_content"),
    ],
)
async def test_reasoning_is_counted_once(delta, field):
    reply = await reply_to(stream(chunk(delta), chunk(delta), text("9")))
    assert (reply.reasoning, reply.reasoning_field, reply.content) == ("HmHm", field, "9")


@pytest.mark.parametrize(
    ("content", "reasoning", "answer"),
    [
        ("<think>7?</think>9", "7?", "9"),
        ("\n<think>7?</think>\n\n<think>8?</think>\n9", "7?8?", "9"),
        ("7?</think>9", "7?", "9"),
        ("<reasoning>7?</reasoning>9", "7?", "9"),
        ("<think>7? 9", "7? 9", ""),
        ("Write <think>7</think> there", "", "Write <think>7</think> there"),
        ("<think>7?</think>9 ends with </think>", "7?", "9 ends with </think>"),
    ],
)
async def test_inline_reasoning(content, reasoning, answer):
    reply = await reply_to(stream(*(text(letter, None) for letter in content), text("")))
    assert (reply.reasoning, reply.content, reply.reasoning_field) == (reasoning, answer, None)


async def test_a_lone_closing_tag_stays_if_reasoning_came_apart():
    reply = await reply_to(completion({"reasoning": "Hm", "content": "It is </think>"}))
    assert reply.content == "It is </think>"


async def test_content_in_parts():
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "7?"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "8?"}]},
        {"type": "text", "text": "9"},
    ]
    for response in (completion({"content": parts}), stream(text(parts))):
        reply = await reply_to(response)
        assert (reply.reasoning, reply.content) == ("7?8?", "9")


FIVE, SIX = '{"n": 5}', '{"n": 6}'


@pytest.mark.parametrize(
    "response",
    cases(
        interleaved=calls(
            call("", "add", index=0, id="a"),
            call(SIX, "add", index=1, id="b"),
            call(FIVE, index=0),
        ),
        no_index_by_id=calls(
            call('{"n"', "add", id="a"), call(SIX, "add", id="b"), call(": 5}", id="a")
        ),
        no_index_no_id=calls(call('{"n"', "add"), call(": 5}", "add"), call("", "add"), call(SIX)),
        one_index=calls(call(FIVE, "add", index=0, id="a"), call(SIX, "add", index=0, id="b")),
        one_index_no_ids=calls(call(FIVE, "add", index=0), call(SIX, "add", index=0)),
        name_repeated=calls(
            *(call(part, "add", index=0, id="a") for part in ('{"n"', ": 5}", "")),
            *(call(part, "add", index=1, id="b") for part in ('{"n"', ": 6}", "")),
        ),
        name_repeated_no_ids=calls(call(FIVE, "add"), call(SIX, "add"), call("", "add")),
        changing_ids=calls(
            call('{"n"', "add", index=0, id="a"),
            call(": 5}", index=0, id="changed"),
            call('{"n"', index=1, id="b"),
            call(": 6}", "add", index=1),
        ),
        in_one_chunk=calls([call(FIVE, "add", index=0, id="a"), call(SIX, "add", index=1, id="b")]),
        whole=completion({"tool_calls": [call(FIVE, "add", index=0), call(SIX, "add", index=0)]}),
        objects=calls(call({"n": 5}, "add", index=0), call({"n": 6}, "add", index=1)),
        name_in_pieces=calls(call("", "a", index=0), call(FIVE, "dd", index=0), call(SIX, "add")),
    ),
)
async def test_two_calls(response):
    reply = await reply_to(response)
    assert [(c.name, c.arguments) for c in reply.tool_calls] == [("add", FIVE), ("add", SIX)]
    assert len({c.id for c in reply.tool_calls}) == 2


async def replayed_calls(response):
    with serve(response) as server:
        reply = (await ask(server, tools=[tool()])).reply
        await ask(server, [*QUESTION, reply.as_message()], [tool()])
    return server.bodies[1]["messages"][1]["tool_calls"]


async def test_an_object_is_replayed_as_a_string():
    [replayed] = await replayed_calls(calls(call({"n": 5}, "add")))
    assert replayed["function"]["arguments"] == FIVE


@pytest.mark.parametrize("function", [{"arguments": ""}, {"arguments": None}, {}])
async def test_no_arguments_are_an_empty_object(function):
    [replayed] = await replayed_calls(calls({"index": 0, "function": {"name": "add", **function}}))
    assert replayed["function"]["arguments"] == "{}"


async def test_ids_are_echoed_and_only_a_missing_one_is_invented():
    given, invented = await replayed_calls(
        calls(call(FIVE, "add", index=0, id="functions.add:0"), call(SIX, "add", index=1))
    )
    assert given["id"] == "functions.add:0"
    assert re.fullmatch("[a-zA-Z0-9]{9}", invented["id"])


async def test_names_are_mapped_both_ways():
    names = ["math.gcd", "math_gcd", "math gcd", "größe", "x" * 70, "x" * 71]
    tools = [tool(name) for name in names]

    def call_each(request):
        sent = [each["function"]["name"] for each in request.body["tools"]]
        return calls(*(call("{}", name, index=n) for n, name in enumerate(sent)))

    with serve(call_each) as server:
        reply = (await ask(server, tools=tools)).reply
        await ask(server, [*QUESTION, reply.as_message()], tools)
    sent = [each["function"]["name"] for each in server.bodies[1]["tools"]]
    replayed = [c["function"]["name"] for c in server.bodies[1]["messages"][1]["tool_calls"]]
    assert [c.name for c in reply.tool_calls] == names
    assert all(re.fullmatch("[a-zA-Z0-9_-]{1,64}", name) for name in sent)
    assert (replayed, len(set(sent)), sent[1]) == (sent, len(names), "math_gcd")


async def test_surrogates_are_joined_or_replaced():
    halves = [text("\ud83d", None), text("\ude00 \ud800", None)]
    broken_call = chunk({"tool_calls": [call('{"n": "\udc00"}', "add")]}, "stop", model="\ud800")
    with serve(stream(*halves, broken_call)) as server:
        reply = (await ask(server)).reply
        again = await ask(server, [reply.as_message(), {"role": "user", "content": "\ud800"}])
    assert (reply.content, reply.model) == ("\U0001f600 \ufffd", "\ufffd")
    assert reply.tool_calls[0].parsed_arguments() == {"n": "\ufffd"}
    assert again.failure is None


async def test_provider_and_model_are_recorded():
    reply = await reply_to(stream(text("9", model="m-fp8", provider="Acme")))
    assert (reply.model, reply.provider) == ("m-fp8", "Acme")


async def test_log_probabilities_are_kept_as_they_came():
    entries = [{"token": "9", "logprob": -0.5}, {"token": ".", "logprob": float("-inf")}]
    chunks = [
        {"choices": [{"delta": {"content": entry["token"]}, "logprobs": {"content": [entry]}}]}
        for entry in entries
    ]
    reply = await reply_to(stream(*chunks, text("")), overrides={"logprobs": True})
    assert reply.logprobs == tuple(entries)


async def test_a_null_spelt_out_is_no_end():
    reply = await reply_to(stream(text("4", "null"), text("5")))
    assert (reply.content, reply.finish_reason, reply.unknown_finish) == ("45", "stop", False)
    with serve(stream(text("4", "null"))) as server:
        assert (await ask(server, retries=0)).failure.cause == "cut-stream"


@pytest.mark.parametrize("words", [("odd", "length"), ("length", "stop"), ("length", "odd")])
async def test_the_gravest_finish_reason_counts(words):
    reply = await reply_to(stream(*(text("4", word) for word in words)))
    assert (reply.finish_reason, reply.cut) == ("length", True)


@pytest.mark.parametrize(
    ("second", "arguments"), [("5}", ['{"n": 5}']), ('{"n": 6}', ['{"n": ', '{"n": 6}'])]
)
async def test_a_repeated_name_under_a_new_id(second, arguments):
    deltas = call('{"n": ', "add", index=0, id="a"), call(second, "add", index=0, id="b")
    reply = await reply_to(calls(*deltas))
    assert [each.arguments for each in reply.tool_calls] == arguments


async def test_an_error_with_every_field_empty_is_absent():
    reply = await reply_to(stream(text("9", error={"code": 0, "message": "", "type": None})))
    assert reply.content == "9"


async def test_of_several_choices_that_were_asked_for_only_the_first_is_read():
    other = {"choices": [{"index": 1, "delta": {"content": "7"}, "finish_reason": "length"}]}
    reply = await reply_to(stream(other, text("9")), overrides={"n": 2})
    assert (reply.content, reply.cut) == ("9", False)
