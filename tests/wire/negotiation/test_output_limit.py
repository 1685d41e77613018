"""Refusals about size: ask for the most that fits, and never shorten a prompt."""

from dataclasses import replace

import pytest

from pytest_eai.wire.client import Client
from tests.wire.helpers import SETTINGS, ask, exchange_with, fallbacks, negotiated, verdict
from tests.wire.server import answer, error, serve, stream, whole

WINDOW = 32_000
MOST = replace(SETTINGS, max_output_tokens=30_000)
START = "This model's maximum context length is {L} tokens. However, you requested "

ON_WINDOW = {
    "with-parts": START + "{T} tokens ({P} in the messages, {O} in the completion).",
    "at-least": START + "{O} output tokens and your prompt contains at least {N} input tokens.",
    "characters": START + "{O} output tokens and your prompt contains 99999 characters.",
    "requested-count": "Requested token count exceeds the model's maximum context length of {L} "
    "tokens. You "
    "requested a total of {T} tokens: {P} tokens from the input messages and {O} tokens for the "
    "completion.",
    "about": "This endpoint's maximum context length is {L} tokens. However, you requested about "
    "{T} "
    "tokens ({text} of text input, 200 of tool input, {O} in the output).",
    "no-numbers": "Please reduce the length of the messages or completion.",
    "sum": "`inputs` tokens + `max_new_tokens` must be <= {L}. Given: {P} `inputs` tokens and {O} "
    "`max_new_tokens`",
    "current-length": "Please reduce the length of the messages or completion. Current length is "
    "{T} while "
    "limit is {L}",
    "commas": "Maximum context length is {L:,} tokens ({P:,} in the messages)",
}
ON_PROMPT = {
    "without-output": (400, START + "40000 tokens even without any output tokens."),
    "input-longer": (
        400,
        "The input (40000 tokens) is longer than the model's context length ({L} tokens).",
    ),
    "input-longer-allowed": (
        400,
        "Input length (40000 tokens) exceeds the maximum allowed length (9 tokens)",
    ),
    "exceeds": (400, "Prompt exceeds max length"),
    "input-length": (
        400,
        "Input length 40000 exceeds the maximum allowed input length of {L} tokens",
    ),
    "as-a-500": (500, "Requested input length 40000 exceeds maximum input length {L}"),
    "too-long": (400, "Input is too long for requested model."),
    "413": (413, "Request Entity Too Large"),
    "range": (400, "Range of input length should be [1, {L}]"),
    "configured": (400, "Input tokens exceed the configured limit of {L} tokens."),
    "less-than": (422, "`inputs` must have less than {L} tokens. Given: 40000"),
    "length": (400, "Prompt length 40000 exceeds the limit {L}"),
    "too-many": (400, "Too many input tokens"),
}
ON_OUTPUT = {
    "model-length": "max_tokens={O} cannot be greater than max_model_len=max_total_tokens=5000.",
    "at-most": "max_completion_tokens is too large: {O}.This model supports at most 5000 "
    "completion "
    "tokens.",
    "valid-range": "Invalid max_tokens value, the valid range of max_tokens is [1, 5000]",
    "maximum-value": "`max_tokens` must be less than or equal to `5000`, the maximum value for "
    "`max_tokens` "
    "is less than the `context_window` for this model",
    "unless-streamed": "Requests with max_tokens > 5000 must have stream=true",
    "model-limit": "The maximum tokens you requested exceeds the model limit of 5000.",
}


def prompt_of(tokens):
    return [{"role": "user", "content": "abc " * tokens}]


def windowed(words, *, usage=True, spare=0):
    def respond(request):
        prompt = len(request.body["messages"][0]["content"]) // 4
        output = request.body.get("max_tokens", 0)
        if prompt + output + spare <= WINDOW:
            return answer(request, usage={"prompt_tokens": prompt} if usage else None)
        numbers = {"P": prompt, "O": output, "T": prompt + output, "N": WINDOW - output + 1}
        return error(400, words.format(L=WINDOW, text=prompt - 200, **numbers))

    return respond


@pytest.mark.parametrize("words", [*ON_WINDOW.values(), "No"], ids=[*ON_WINDOW, "nameless"])
async def test_the_window_limits_each_request_alone(words):
    with serve(windowed(words)) as server:
        async with Client(server.endpoint(), MOST) as client:
            long = await client.exchange(prompt_of(20_000))
            short = await client.exchange(prompt_of(10))
    numbered = "{L" in words
    assert (12_000 if numbered else 11_800) <= long.request["max_tokens"] <= 12_000
    assert (long.failure, long.retries, long.request["messages"]) == (None, 0, prompt_of(20_000))
    assert (short.request["max_tokens"], client.settings.fallbacks) == (30_000, ())


async def test_with_the_prompts_size_given_only_one_request_is_paid_for():
    with serve(windowed(ON_WINDOW["requested-count"], spare=1)) as server:
        await ask(server, prompt_of(20_000), settings=MOST)
    assert [body["max_tokens"] for body in server.bodies] == [30_000, 12_000, 11_999]


async def test_with_no_usage_the_room_is_searched_for():
    with serve(windowed(ON_WINDOW["at-least"], usage=False)) as server:
        exchange = await ask(server, prompt_of(20_000), settings=MOST)
    assert 11_800 <= exchange.request["max_tokens"] <= 12_000


@pytest.mark.parametrize("words", ON_WINDOW.values(), ids=ON_WINDOW)
async def test_a_prompt_over_the_window_is_wrong(words):
    with serve(windowed(words)) as server:
        exchange = await ask(server, prompt_of(33_000), settings=MOST)
    assert verdict(exchange) == ("wrong", "context-limit")
    assert [body["messages"] for body in server.bodies] in ([prompt_of(33_000)] * n for n in (1, 2))


@pytest.mark.parametrize(("status", "words"), ON_PROMPT.values(), ids=ON_PROMPT)
async def test_a_prompt_too_long_is_wrong_under_any_status(status, words):
    exchange = await exchange_with(error(status, words.format(L=WINDOW)))
    assert (verdict(exchange), exchange.retries) == (("wrong", "context-limit"), 0)


TOO_LONG = "Prompt exceeds max length"
WRAPPED = {
    "error-type": error(
        500, "No", type="exceed_context_size_error", n_prompt_tokens=689, n_ctx=512
    ),
    "error-code": error(400, "No", code="context_length_exceeded"),
    "top-level": whole({"object": "error", "message": TOO_LONG}, 400),
    "string": whole({"error": TOO_LONG}, 400),
    "detail": whole({"detail": TOO_LONG.upper()}, 422),
    "list": whole([{"error": {"message": TOO_LONG}}], 400),
    "raw": error(
        400, "Provider error", metadata={"raw": f'{{"error":{{"message":"{TOO_LONG}"}}}}'}
    ),
    "error-in-a-stream": stream({"error": {"message": TOO_LONG}}),
}


@pytest.mark.parametrize("response", WRAPPED.values(), ids=WRAPPED)
async def test_however_the_message_is_wrapped(response):
    assert verdict(await exchange_with(response)) == ("wrong", "context-limit")


def capped(words, cap=5000):
    def respond(request):
        output = request.body.get("max_tokens", 0)
        return error(400, words.format(O=output)) if output > cap else answer(request)

    return respond


@pytest.mark.parametrize("words", ON_OUTPUT.values(), ids=ON_OUTPUT)
async def test_an_output_limit_is_learnt_for_the_endpoint(words):
    with serve(capped(words)) as server:
        settings = await negotiated(server)
    assert (settings.max_output_tokens, fallbacks(settings)) == (5000, {"output tokens": "5000"})
    assert len(server.requests) == 2


@pytest.mark.parametrize("cap", [100, 4096, 40_960, 64_000, 100_000, 131_071])
@pytest.mark.parametrize("words", ["No", "max_tokens is too large", "Invalid max_tokens"])
async def test_an_output_limit_with_no_number_is_searched_for(words, cap):
    with serve(capped(words, cap)) as server:
        settings = await negotiated(server)
    assert cap * 0.98 <= settings.max_output_tokens <= cap
    assert (list(fallbacks(settings)), settings.output_field) == (["output tokens"], "max_tokens")


@pytest.mark.parametrize("row", ["with-parts", "at-least", "no-numbers"])
async def test_once_the_window_is_known_a_short_prompt_needs_one_request(row):
    with serve(windowed(ON_WINDOW[row])) as server:
        settings = await negotiated(server)
        server.requests.clear()
        await ask(server, prompt_of(100), settings=settings)
    [body] = server.bodies
    assert body["max_tokens"] > WINDOW * 0.97
    assert list(fallbacks(settings)) == ["output tokens"]


async def test_a_configured_window_never_costs_a_long_prompt_its_room():
    with serve(windowed("No")) as server:
        settings = await negotiated(server, context_window=WINDOW)
        assert (len(server.requests), settings.fallbacks) == (1, ())
        exchange = await ask(server, prompt_of(20_000), settings=settings)
    assert exchange.request["max_tokens"] == 12_000


async def test_an_overridden_output_that_does_not_fit_is_refused():
    with serve(windowed(ON_WINDOW["with-parts"])) as server:
        exchange = await ask(server, prompt_of(20_000), overrides={"max_tokens": 20_000})
    assert (verdict(exchange), len(server.requests)) == (("errored", "refused"), 1)


async def test_the_code_alone_says_that_a_prompt_is_too_long():
    exchange = await exchange_with(error(400, "Prompt \u8d85\u957f", code="1261"))
    assert verdict(exchange) == ("wrong", "context-limit")


@pytest.mark.parametrize(
    ("words", "usage"),
    [
        (ON_WINDOW["no-numbers"], False),
        ("The maximum prompt length is {L} but the request contains {T} tokens.", True),
        ("Too many tokens: {T} > {L}", True),
        ("Total tokens ({T}) exceed the model's limit of {L}", False),
    ],
)
async def test_a_window_found_by_search_is_noted_and_not_searched_for_again(words, usage):
    with serve(windowed(words, usage=usage)) as server:
        settings = await negotiated(server)
        probes = len(server.requests)
        short = await ask(server, prompt_of(10), settings=settings)
        assert (short.failure, len(server.requests) - probes) == (None, 1)
        too_long = await ask(server, prompt_of(33_000), settings=settings)
    assert 0.98 * WINDOW <= int(fallbacks(settings)["output tokens"]) <= WINDOW
    assert verdict(too_long) == ("wrong", "context-limit")
