from pytest_eai.records.endpoint import Profile
from pytest_eai.records.settings import Settings
from pytest_eai.wire.client import Client
from pytest_eai.wire.negotiation.negotiate import negotiate
from pytest_eai.wire.reply.reader import ReplyReader
from tests.wire.server import Response, chunk, serve, stream

QUESTION = [{"role": "user", "content": "What is 4 + 5?"}]
SETTINGS = Settings(temperature=0.6, reasoning_effort="high", max_output_tokens=1000)


def tool(name="add"):
    parameters = {"type": "object", "properties": {"n": {"type": "integer"}}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def call(arguments=None, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def calls(*deltas, finish="tool_calls"):
    """A stream with a chunk for each delta, or for each list of deltas."""
    lists = [delta if isinstance(delta, list) else [delta] for delta in deltas]
    return stream(*(chunk({"tool_calls": each}) for each in lists), chunk(finish=finish))


def raw(*pieces, **options):
    return Response(list(pieces), **options)


async def ask(server, messages=QUESTION, tools=(), settings=SETTINGS, overrides=None, **endpoint):
    async with Client(server.endpoint(**endpoint), settings) as client:
        return await client.exchange(messages, tools, overrides=overrides)


async def exchange_with(*script, **options):
    with serve(*script) as server:
        return await ask(server, **options)


async def reply_to(response, **options):
    """The reply that the first request gives."""
    exchange = await exchange_with(response, **options)
    assert (exchange.failure, exchange.retries) == (None, 0)
    return exchange.reply


async def negotiated(server, profile=None, **endpoint):
    return await negotiate(server.endpoint(**endpoint), profile or Profile())


def fallbacks(settings):
    return {fallback.setting: fallback.used for fallback in settings.fallbacks}


def verdict(exchange):
    return exchange.failure.effect, exchange.failure.cause


def read(pieces, request=None):
    reader = ReplyReader(request or {})
    for piece in pieces:
        reader.feed(piece)
    return reader.end()
