import asyncio
import itertools
import json
import socket
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from pytest_eai.records.endpoint import Profile
from pytest_eai.records.reply import Reply, RequestFailed, ToolCall
from pytest_eai.records.settings import Fallback
from pytest_eai.wire import limits
from pytest_eai.wire.client import Client
from pytest_eai.wire.http.receiver import _Silence
from pytest_eai.wire.negotiation.fallbacks import merge_settings
from pytest_eai.wire.negotiation.negotiate import check_alive, negotiate
from pytest_eai.wire.request import asked_output
from tests.wire.helpers import QUESTION, SETTINGS, ask, fallbacks, negotiated, tool, verdict
from tests.wire.server import (
    Response,
    answer,
    chunk,
    error,
    event,
    serve,
    stream,
    text,
    whole,
)

PROFILE = Profile(top_p=0.95, reasoning_effort="max")

# What is refused: how a request shows it, and the Fallback that it leads to.
REFUSED = {
    "temperature": (lambda body: "temperature" in body, {"temperature": "not sent"}),
    "top_p": (lambda body: "top_p" in body, {"top_p": "not sent"}),
    "effort": (lambda body: "reasoning_effort" in body, {"reasoning_effort": "not sent"}),
    "top-efforts": (
        lambda body: body.get("reasoning_effort") in ("max", "xhigh"),
        {"reasoning_effort": "high"},
    ),
    "strict": (lambda body: '"strict"' in json.dumps(body), {"strict tools": "off"}),
    "tool_choice": (lambda body: "tool_choice" in body, {"tool_choice": "not sent"}),
    "stream": (lambda body: body["stream"], {"streaming": "off"}),
    "stream-with-tools": (lambda body: body["stream"] and "tools" in body, {"streaming": "off"}),
    "stream_options": (lambda body: "stream_options" in body, {}),
    "max_tokens": (lambda body: "max_tokens" in body, {}),
    "output": (
        lambda body: body.get("max_tokens", body.get("max_completion_tokens", 0)) > 8192,
        {"output tokens": "8192"},
    ),
}


def refusing(names, refusal):
    def respond(request):
        if any(REFUSED[name][0](request.body) for name in names):
            return refusal(request) if callable(refusal) else refusal
        return answer(request)

    return respond


async def test_a_sound_endpoint_costs_one_request_whatever_it_answers():
    with serve(stream(text("no idea"))) as server:
        settings = await negotiated(server)
    assert (len(server.requests), settings.fallbacks, settings.reasons) == (1, (), False)
    assert (settings.reasoning_effort, settings.max_output_tokens) == ("high", 131_072)


def pydantic(field, message):
    return whole({"detail": [{"loc": ["body", field], "msg": message}]}, 422)


NAMED = {
    "output-field": (
        "max_tokens",
        error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
    ),
    "strict": (
        "strict",
        error(400, "Invalid schema for function 'f': 'additionalProperties' is required"),
    ),
    "field-value": ("temperature", error(400, "Unsupported value: 'temperature'")),
    "field-unknown": ("stream_options", error(400, "Unknown parameter: 'stream_options'")),
    "field-extra": ("top_p", pydantic("top_p", "Extra inputs are not permitted")),
    "field-404": ("tool_choice", error(404, "No endpoints found that support this 'tool_choice'")),
    "stream": ("stream", error(400, "Streaming is not supported")),
    "stream-tools": ("stream-with-tools", error(400, "Tools are not supported in streaming mode")),
    "stream-403": ("stream", error(403, "Forbidden")),
    "effort-listed": (
        "top-efforts",
        pydantic("reasoning_effort", "Input should be 'low' or 'high'"),
    ),
    "effort-harmony": ("top-efforts", error(400, "'max' is not supported by Harmony")),
    "effort-value": ("top-efforts", error(400, "invalid reasoning value")),
    "effort-variant": ("top-efforts", error(400, "unknown variant `max`")),
    "effort-thinking": ("effort", error(400, '"m" does not support thinking')),
}


@pytest.mark.parametrize(("name", "refusal"), NAMED.values(), ids=NAMED)
async def test_a_named_refusal_costs_only_its_own_steps(name, refusal):
    with serve(refusing([name], refusal)) as server:
        settings = await negotiated(server, PROFILE)
        usual = 4 if refusal.status == 403 else 2  # a 403 has to show that it is no hiccup
        assert len(server.requests) == {"effort": 6, "top-efforts": 3}.get(name, usual)
        exchange = await ask(server, tools=[tool()], settings=settings)
    assert (fallbacks(settings), exchange.failure) == (REFUSED[name][1], None)
    assert all(fallback.refusal for fallback in settings.fallbacks)
    assert (
        exchange.request["tools"][0]["function"]["parameters"] == tool()["function"]["parameters"]
    )


SEVERAL = [
    *([name] for name in REFUSED),
    ["temperature", "strict"],
    ["stream", "max_tokens"],
    ["max_tokens", "output", "top-efforts"],
    ["effort", "tool_choice", "stream_options"],
    [name for name in REFUSED if name != "top-efforts"],
]
UNHELPFUL = {
    "nameless": error(400, "Bad request"),
    "quoting": lambda request: error(400, f"Bad request: {json.dumps(request.body)}"),
    "misleading": error(400, "Check temperature and top_p"),
}


@pytest.mark.parametrize("names", SEVERAL, ids="+".join)
@pytest.mark.parametrize("refusal", UNHELPFUL.values(), ids=UNHELPFUL)
async def test_only_what_is_refused_is_given_up(names, refusal):
    with serve(refusing(names, refusal)) as server:
        settings = await negotiated(server, PROFILE)
    assert fallbacks(settings) == {k: v for name in names for k, v in REFUSED[name][1].items()}
    assert (settings.output_field == "max_tokens") == ("max_tokens" not in names)
    assert settings.stream_options == ("stream_options" not in names) or not settings.stream


@given(
    names=st.sets(st.sampled_from(sorted(REFUSED.keys() - {"output", "top-efforts"})), max_size=3),
    refusal=st.sampled_from(sorted(UNHELPFUL)),
    window=st.integers(2000, 140_000),
    about_window=st.sampled_from(
        ["maximum context length is {}", "reduce the length of the input"]
    ),
    window_first=st.booleans(),
)
@example(
    names={"effort"},
    refusal="nameless",
    window=2000,
    about_window="reduce the length of the input",
    window_first=False,
)
@hypothesis_settings(max_examples=25)
@pytest.mark.slow
def test_refused_settings_beside_a_small_window(names, refusal, window, about_window, window_first):
    def respond(request):
        body = request.body
        prompt = len(json.dumps([body["messages"], body.get("tools")])) // 4
        refused = any(REFUSED[name][0](body) for name in names)
        overflows = prompt + body.get("max_tokens", body.get("max_completion_tokens", 0)) > window
        if overflows and (window_first or not refused):
            return error(400, about_window.format(window))
        if refused:
            return refusing(names, UNHELPFUL[refusal])(request)
        return answer(request, usage={"prompt_tokens": prompt})

    with serve(respond) as server:
        settings = asyncio.run(negotiated(server, PROFILE))
        exchange = asyncio.run(ask(server, tools=[tool()], settings=settings))
    given_up = fallbacks(settings)
    given_up.pop("output tokens", None)
    assert given_up == {k: v for name in names for k, v in REFUSED[name][1].items()}
    assert exchange.failure is None
    assert exchange.request[settings.output_field] >= min(window - 250, 131_072) * 0.98


async def test_of_two_settings_that_exclude_each_other_one_is_kept():
    def respond(request):
        both = {"temperature", "top_p"} <= request.body.keys()
        return error(400, "Give temperature or top_p, not both") if both else answer(request)

    with serve(respond) as server:
        assert fallbacks(await negotiated(server, PROFILE)) == {"top_p": "not sent"}


@pytest.mark.parametrize("words", ["No", "temperature: no"])
async def test_a_later_refusal_follows_the_same_rules(words):
    with serve(refusing(["temperature"], error(400, words))) as server:
        async with Client(server.endpoint(), SETTINGS) as client:
            first = await client.exchange(QUESTION)
            server.requests.clear()
            await client.exchange(QUESTION)
    assert client.settings.fallbacks == (Fallback("temperature", "0.6", "not sent", words),)
    assert (first.reply.content, first.retries, server.bodies) == ("391", 0, [first.request])


async def test_a_refused_override_changes_nothing():
    with serve(error(400, "temperature and logprobs: no")) as server:
        settings = replace(SETTINGS, output_field="max_completion_tokens")
        async with Client(server.endpoint(), settings) as client:
            overrides = {"logprobs": True, "max_tokens": 5, "reasoning_effort": None}
            exchange = await client.exchange(QUESTION, overrides=overrides)
    body, *again = server.bodies
    assert again == [body, body]
    assert (verdict(exchange), client.settings) == (("errored", "refused"), settings)
    assert body["max_completion_tokens"] == 5
    assert not {"max_tokens", "reasoning_effort"} & body.keys()


async def test_the_switch_that_works_is_kept():
    refused, ignored = {"thinking": {"type": "enabled"}}, {"think": True}
    works = {"chat_template_kwargs": {"thinking": True, "reasoning_effort": "max"}}

    def respond(request):
        if "thinking" in request.body:
            return error(400, "Extra inputs are not permitted")
        reasoning = "Hm" if "chat_template_kwargs" in request.body else None
        return stream(chunk({"reasoning": reasoning}), text("391"))

    with serve(respond) as server:
        settings = await negotiated(server, Profile(reasoning_switches=(refused, ignored, works)))
        low = await ask(server, settings=settings, overrides={"reasoning_effort": "low"})
    assert (settings.reasoning_switch, settings.reasons, settings.fallbacks) == (works, True, ())
    assert low.request["chat_template_kwargs"] == {"thinking": True, "reasoning_effort": "low"}


async def test_hidden_reasoning_needs_no_switch():
    usage = {"completion_tokens_details": {"reasoning_tokens": 40}}
    with serve(stream(text("391", usage=usage))) as server:
        settings = await negotiated(server, Profile(reasoning_switches=({"think": True},)))
    assert (settings.reasoning_switch, settings.reasons) == ({}, True)


def turn(reasoning, field="reasoning_content"):
    reply = Reply("", reasoning, field if reasoning else None, (ToolCall("a", "add", "{}"),))
    return [reply.as_message(), {"role": "tool", "tool_call_id": "a", "content": "9"}]


def replayed(body):
    return [
        {key: value for key, value in message.items() if key.startswith("reasoning")}
        for message in body["messages"]
        if message["role"] == "assistant"
    ]


async def test_reasoning_goes_back_as_it_came():
    messages = [*QUESTION, *turn(" Hm\n"), *QUESTION, *turn(""), *turn("So")]
    with serve(answer) as server:
        await ask(server, messages, [tool()])
        await ask(server, messages, [tool()], replace(SETTINGS, replay_scope="turn"))
    sent = [{"reasoning_content": reasoning} for reasoning in (" Hm\n", "", "So")]
    assert [replayed(body) for body in server.bodies] == [sent, [{}, *sent[1:]]]


@pytest.mark.parametrize("words", ["'messages.1.reasoning_content' is unsupported", "No"])
@pytest.mark.parametrize(
    ("taken", "sent", "noted"),
    [({"reasoning"}, {"reasoning": "Hm"}, {}), (set(), {}, {"reasoning replay": "not sent"})],
)
async def test_the_other_name_then_none(words, taken, sent, noted):
    def respond(request):
        if any(fields.keys() - taken for fields in replayed(request.body)):
            return error(400, words)
        return stream(chunk({"reasoning_content": "Hm"}), text("391"))

    with serve(respond) as server:
        settings = await negotiated(server)
        server.requests.clear()
        await ask(server, [*QUESTION, *turn("Hm")], [tool()], settings)
    assert ([replayed(body) for body in server.bodies], fallbacks(settings)) == ([[sent]], noted)


async def test_a_server_that_requires_the_field_gets_it():
    def respond(request):
        if all("reasoning_content" in fields for fields in replayed(request.body)):
            return answer(request)
        return error(
            400, "The reasoning_content in the thinking mode must be passed back to the API"
        )

    with serve(respond) as server:
        exchange = await ask(server, [*QUESTION, *turn("")], [tool()])
    assert (replayed(exchange.request), exchange.failure) == ([{"reasoning_content": ""}], None)
    assert exchange.request["reasoning_effort"] == "high"


@pytest.mark.parametrize("words", ['"auto" tool choice requires --enable-auto-tool-choice', "No"])
async def test_tools_refused_outright_are_wrong_and_the_rest_is_measured(words):
    with serve(lambda r: error(400, words) if "tools" in r.body else answer(r)) as server:
        settings = await negotiated(server)
        server.requests.clear()
        with_tools = await ask(server, tools=[tool()], settings=settings)
        without = await ask(server, settings=settings)
    assert (verdict(with_tools), without.failure) == (("wrong", "tools-refused"), None)
    assert (settings.fallbacks, len(server.requests)) == ((), 2)


async def test_a_suite_with_no_tools_is_negotiated_without():
    with serve(refusing(["strict"], error(400, "No"))) as server:
        assert (await negotiate(server.endpoint(), Profile(), tools=False)).fallbacks == ()


async def test_the_endpoints_own_settings_are_respected():
    extra = {"temperature": 1.0, "reasoning_effort": None, "provider": {"only": ["a"]}}
    with serve(answer) as server:
        settings = await negotiated(server, stream=False, max_output_tokens=512, extra_body=extra)
    [body] = server.bodies
    assert (body["stream"], body["max_tokens"], body["provider"]) == (False, 512, {"only": ["a"]})
    assert (body["temperature"], "reasoning_effort" in body) == (1.0, False)
    assert (settings.temperature, settings.reasoning_effort, settings.fallbacks) == (1.0, None, ())


async def test_passing_trouble_is_no_refusal():
    busy = [error(429, "temperature", {"Retry-After": "0"})] * 6 + [error(503, "strict")] * 3
    with serve(*busy, answer) as server:
        assert (await negotiated(server)).fallbacks == ()
    assert server.bodies == [server.bodies[0]] * 10


async def test_a_nameless_refusal_that_does_not_come_again_costs_no_setting():
    with serve(answer) as sound, serve(error(400, "No"), answer) as flaky:
        assert await negotiated(flaky, PROFILE) == await negotiated(sound, PROFILE)


@pytest.mark.parametrize("refusal", [error(400, "No"), error(400, "stream: no"), error(403, "No")])
async def test_a_later_refusal_that_passes_costs_retries_and_no_setting(refusal):
    with serve(refusal, refusal, answer) as server:
        async with Client(server.endpoint(), SETTINGS) as client:
            exchange = await client.exchange(QUESTION)
    assert (exchange.reply.content, exchange.retries, client.settings) == ("391", 2, SETTINGS)
    assert server.bodies == [exchange.request] * 3


async def test_done_suffices_only_if_no_probe_got_a_finish_reason():
    bare = stream(text("391", None))
    with serve(bare) as never, serve(bare, answer) as once:
        assert not (await negotiated(never)).finish_reasons
        assert (await negotiated(once)).finish_reasons


@pytest.mark.parametrize("streams", [True, False])
async def test_a_rambling_model_is_not_heard_out(streams, monkeypatch):
    loop = asyncio.get_running_loop()
    clock, skipped = loop.time, []
    monkeypatch.setattr(loop, "time", lambda: clock() + sum(skipped))

    def rambles(request):
        if request.body["max_tokens"] < 100:
            return answer(request, finish="length")
        if not streams:
            loop.call_soon_threadsafe(skipped.append, limits.PROBE_SECONDS)
        return Response(itertools.repeat(event(text("la", None)) if streams else 60))

    with serve(rambles) as server:
        settings = await negotiated(server, stream=streams)
    assert (settings.max_output_tokens, settings.fallbacks) == (131_072, ())
    assert (len(server.requests), settings.finish_reasons, settings.reasons) == (2, True, None)


@pytest.mark.parametrize(
    ("response", "cause", "remedy", "requests"),
    [
        (error(401, "No"), "key", "api_key_env", 1),
        (error(403, "No"), "key", "Check the key", 4),
        (error(404, "No"), "not-found", "base_url", 4),
        (error(402, "No"), "credit", "Add credit", 1),
        (error(500, "No"), "server-error", "log", 5),
        (error(400, "No"), "refused", "extra_body", 14),
    ],
)
async def test_an_endpoint_that_cannot_be_measured(response, cause, remedy, requests):
    with serve(response) as server, pytest.raises(RequestFailed) as raised:
        await negotiated(server)
    failure = raised.value.failure
    assert (failure.effect, failure.cause, len(server.requests)) == ("fatal", cause, requests)
    assert remedy in failure.message


async def test_a_silent_endpoint_cannot_be_measured(monkeypatch):
    silences, allow, tick = [], _Silence.allow, _Silence._tick

    def begin(silence, seconds):
        silences.append(silence)
        allow(silence, seconds)

    def tick_once_the_server_has_the_request(silence):
        (tick if len(server.requests) >= len(silences) else _Silence._wait)(silence)

    monkeypatch.setattr(_Silence, "allow", begin)
    monkeypatch.setattr(_Silence, "_tick", tick_once_the_server_has_the_request)
    with serve(Response(ending="hang")) as server, pytest.raises(RequestFailed) as raised:
        await negotiated(server, stall_timeout=0.05)
    failure = raised.value.failure
    assert (failure.effect, failure.cause, len(server.requests)) == ("fatal", "stall", 3)
    assert "stall_timeout" in failure.message


async def test_unreachable():
    with serve(answer) as server, socket.socket() as unheard:
        assert await check_alive(server.endpoint(), SETTINGS) is None
        unheard.bind(("127.0.0.1", 0))  # held, so that no other server takes the port
        server.url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        with pytest.raises(RequestFailed, match="Check base_url") as raised:
            await negotiated(server)
        assert raised.value.failure.cause == "unreachable"
        assert await check_alive(server.endpoint(), SETTINGS) == raised.value.failure
        assert verdict(await ask(server)) == ("errored", "connection")


@pytest.mark.parametrize(
    ("status", "cause"),
    [(429, "rate-limit"), (400, "refused"), (503, "server-error"), (401, "key")],
)
async def test_an_endpoint_that_answers_no_tiny_request_is_given_up(status, cause):
    with serve(error(status, "No")) as server:
        failure = await check_alive(server.endpoint(), SETTINGS)
    assert (failure.effect, failure.cause) == ("fatal", cause)


async def test_a_wait_of_hours_means_a_spent_quota():
    with serve(error(429, "Daily limit", {"Retry-After": "7200"})) as server:
        failure = await check_alive(server.endpoint(), SETTINGS)
    assert (failure.effect, failure.cause, len(server.requests)) == ("fatal", "credit", 1)
    assert "120 minutes" in failure.message


async def test_an_endpoint_is_alive_if_its_rate_limit_passes():
    with serve(error(429, "Slow down", {"Retry-After": "0"}), stream(text("391"))) as server:
        assert await check_alive(server.endpoint(), SETTINGS) is None


@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("effort", error(500, "UnsupportedParamsError: no support for ['reasoning_effort']")),
        ("effort", error(400, "Invalid key: reasoning_effort")),
        ("effort", error(400, "Invalid model parameter: reasoning_effort")),
        ("temperature", error(200, "Unsupported value: 'temperature'")),
        ("stream", error(501, "Streaming is not implemented")),
        ("stream-with-tools", error(500, "Cannot use tools with stream")),
    ],
)
async def test_a_refusal_that_reads_as_another_trouble(name, refusal):
    with serve(refusing([name], refusal)) as server:
        assert fallbacks(await negotiated(server)) == REFUSED[name][1]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (error(400, "Invalid model: k2-thinking"), "not-found"),
        (error(500, "Streaming is not implemented"), "server-error"),
    ],
)
async def test_a_trouble_stands_if_the_setting_it_names_is_not_the_cause(response, cause):
    with serve(response) as server, pytest.raises(RequestFailed) as raised:
        await negotiated(server)
    assert raised.value.failure.cause == cause


async def test_a_passing_500_that_names_a_setting_costs_no_fallback():
    with serve(error(500, "stream: operation not supported"), stream(text("391"))) as server:
        assert fallbacks(await negotiated(server)) == {}


async def test_an_endpoint_that_only_refuses_a_setting_is_alive():
    with serve(refusing(["temperature"], error(400, "No"))) as server:
        assert await check_alive(server.endpoint(), SETTINGS) is None


@pytest.mark.parametrize("most", [None, 1000])
async def test_an_endpoint_that_refuses_a_small_output_limit_is_alive(most):
    def respond(request):
        return answer(request) if asked_output(request.body) == most else error(400, "No")

    with serve(respond) as server:
        settings = replace(SETTINGS, max_output_tokens=most)
        assert await check_alive(server.endpoint(), settings) is None


async def test_a_field_that_extra_body_removes_is_shown_as_not_sent():
    with serve(answer) as server:
        settings = await negotiated(server, extra_body={"max_tokens": None, "tool_choice": None})
    assert settings.shown()["output tokens"] == settings.shown()["tool_choice"] == "not sent"


def test_merging_keeps_the_further_fallback_of_each_setting():
    def lowered(effort, **more):
        fallback = Fallback("reasoning_effort", "high", effort, "No")
        return replace(SETTINGS, reasoning_effort=effort, fallbacks=(fallback,), **more)

    one, other = lowered("medium", stream_options=False), lowered("low", context_window=4096)
    merged = lowered("low", stream_options=False, context_window=4096)
    assert merge_settings(one, other) == merge_settings(other, one) == merged
    assert merge_settings(merged, SETTINGS) == merged


async def test_a_refusal_that_offers_a_higher_effort_gets_that():
    def respond(request):
        if request.body.get("reasoning_effort") == "high":
            return error(400, "Unexpected reasoning effort high. Use low, medium or xhigh.")
        return answer(request)

    with serve(respond) as server:
        assert (await negotiated(server)).reasoning_effort == "xhigh"


async def test_a_profiles_other_sampling_fields_are_sent_and_can_fall_back():
    def respond(request):
        return error(400, "min_p is unknown") if "min_p" in request.body else answer(request)

    with serve(respond) as server:
        settings = await negotiated(server, Profile(top_k=20, min_p=0.05))
    assert (server.bodies[-1]["top_k"], fallbacks(settings)) == (20, {"min_p": "not sent"})
