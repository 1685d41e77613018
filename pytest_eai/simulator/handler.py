"""One deployment's HTTP side: admission, pace and the faults of transport."""

import asyncio
import json
import random
from dataclasses import asdict, dataclass, replace
from typing import NoReturn

from aiohttp import web

from pytest_eai.records.reply import REPEAT_HEADER
from pytest_eai.records.values import JsonObject
from pytest_eai.simulator.completion import Completion, Refusal
from pytest_eai.simulator.framing import deltas_of, event, whole_body
from pytest_eai.simulator.model import SimulatedModel
from pytest_eai.simulator.request import ChatRequest, read_request
from pytest_eai.simulator.routes.base import Route, named_event
from pytest_eai.simulator.routes.echo import EchoRoute
from pytest_eai.simulator.routes.messages import MessagesRoute
from pytest_eai.simulator.routes.responses import ResponsesRoute

_EVENT_STREAM = {"Content-Type": "text/event-stream"}
_UPSTREAM_ERROR = 502, "The upstream provider returned an error."
_CHAT = Route()
OTHER_ROUTES: dict[str, Route] = {"responses": ResponsesRoute(), "messages": MessagesRoute()}
_KEEP_ALIVE_SECONDS = 0.05


@dataclass
class Stats:
    requests: int = 0  # for a completion, refused ones included
    most_in_flight: int = 0
    rate_limited: int = 0
    attempts: int = 0  # requests that opened a task of the suite
    attempts_sent_again: int = 0  # those whose task and repeat had been opened before


class DeploymentHandler:
    def __init__(self, model: SimulatedModel, name: str) -> None:
        self.model = model
        self.stats = Stats()
        self._chance = random.Random(f"{model.deployment.seed}/{name}")
        self._in_flight = 0
        self._begun: set[str] = set()

    async def models(self, http: web.Request) -> web.StreamResponse:
        if self._past(self.model.deployment.die_after):
            return _hang_up(http)
        self._check_key(http)
        name = self.model.deployment.served_model or "simulated"
        return web.json_response({"object": "list", "data": [{"id": name, "object": "model"}]})

    async def counts(self, _: web.Request) -> web.StreamResponse:
        return web.json_response(asdict(self.stats))

    async def complete(self, http: web.Request) -> web.StreamResponse:
        deployment, body = self.model.deployment, await http.read()
        self.stats.requests += 1
        if self._past(deployment.die_after):
            return _hang_up(http)
        self._check_key(http)
        if self._past(deployment.credit_for):
            raise Refusal(402, "Insufficient credits. Add more to go on.")
        if deployment.rate_limit is not None and self._in_flight >= deployment.rate_limit:
            self.stats.rate_limited += 1
            headers = {"Retry-After": f"{deployment.retry_after:g}"}
            message = error_for(http, 429, "Too many requests in flight.")
            return web.json_response(message, status=429, headers=headers)
        self._in_flight += 1
        self.stats.most_in_flight = max(self.stats.most_in_flight, self._in_flight)
        try:
            return await self._reply(http, _as_chat(http, body))
        finally:
            self._in_flight -= 1

    def _past(self, requests: int | None) -> bool:
        return requests is not None and self.stats.requests > requests

    def _check_key(self, http: web.Request) -> None:
        key = self.model.deployment.api_key
        if key is not None and http.headers.get("Authorization") != f"Bearer {key}":
            raise Refusal(401, "Incorrect API key provided.")

    def _happens(self, chance: float) -> bool:
        return self._chance.random() < chance

    async def _reply(self, http: web.Request, request: ChatRequest) -> web.StreamResponse:
        deployment = self.model.deployment
        if self._happens(deployment.server_errors):
            return self._server_error(http)
        reply = self.model.answer(request, http.headers.get(REPEAT_HEADER))
        if reply.begins:
            self.stats.attempts += 1
            self.stats.attempts_sent_again += reply.begins in self._begun
            self._begun.add(reply.begins)
        await asyncio.sleep(reply.seconds)
        if self._happens(deployment.aborts):
            reply = replace(reply, content="", calls=(), ended="abort")
        return await (self._stream if request.streamed else self._whole)(http, request, reply)

    def _server_error(self, http: web.Request) -> web.StreamResponse:
        form = self._chance.randrange(3)
        if form == 0:
            return _hang_up(http)
        if form == 1:
            page = "<html><body><h1>A timeout occurred</h1></body></html>"
            return web.Response(status=524, text=page, content_type="text/html")
        raise Refusal(503, "The server is overloaded.")

    async def _whole(
        self, http: web.Request, request: ChatRequest, reply: Completion
    ) -> web.StreamResponse:
        deployment = self.model.deployment
        if self._happens(deployment.stalls):
            await _stall(await _open(http, {"Content-Type": "application/json"}), b"\n")
        if self._happens(deployment.error_events):
            return web.json_response(error_for(http, *_UPSTREAM_ERROR))
        text = json.dumps(_route(http).whole(whole_body(reply, request, deployment)))
        await asyncio.sleep(deployment.chunks * deployment.chunk_gap)
        if self._happens(deployment.cut_streams):
            text = text[: len(text) // 2]
        return web.json_response(text=text)

    async def _stream(
        self, http: web.Request, request: ChatRequest, reply: Completion
    ) -> web.StreamResponse:
        deployment, route = self.model.deployment, _route(http)
        completion = whole_body(reply, request, deployment)
        if route is _CHAT and not request.option("stream_options", "include_usage"):
            completion.pop("usage", None)
        deltas, ending = route.stream(completion, list(deltas_of(reply, request, deployment)))
        if self._happens(deployment.stalls):
            response = await _open(http, _EVENT_STREAM)
            await response.write(deltas[0])
            await _stall(response, b": keep-alive\n\n")
        if self._happens(deployment.error_events):
            ending = (event if route is _CHAT else named_event)(error_for(http, *_UPSTREAM_ERROR))
        elif self._happens(deployment.cut_streams):
            ending = b""
        if not deployment.chunk_gap:
            return web.Response(body=b"".join([*deltas, ending]), headers=_EVENT_STREAM)
        response = await _open(http, _EVENT_STREAM)
        for delta in deltas:
            await response.write(delta)
            await asyncio.sleep(deployment.chunk_gap)
        await response.write_eof(ending)
        return response


def error_for(http: web.Request, status: int, message: str) -> JsonObject:
    return _route(http).error(status, message)


def _route(http: web.Request) -> Route:
    if http.path.endswith("/v1/completions"):
        return EchoRoute()
    return OTHER_ROUTES.get(http.path.rpartition("/")[2], _CHAT)


def _as_chat(http: web.Request, sent: bytes) -> ChatRequest:
    try:
        body = json.loads(sent)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, "The body is not JSON.") from error
    try:
        body = _route(http).read(body) if isinstance(body, dict) else body
    except (KeyError, TypeError, AttributeError) as error:
        raise Refusal(400, f"The body is not a request of this API: {error!r}.") from error
    return read_request(body)


async def _open(http: web.Request, headers: dict[str, str]) -> web.StreamResponse:
    response = web.StreamResponse(headers=headers)
    await response.prepare(http)
    return response


async def _stall(response: web.StreamResponse, keep_alive: bytes) -> NoReturn:
    """The client ends it, by hanging up."""
    while True:
        await response.write(keep_alive)
        await asyncio.sleep(_KEEP_ALIVE_SECONDS)


def _hang_up(http: web.Request) -> web.Response:
    if http.transport is not None:
        http.transport.abort()
    return web.Response(status=500)  # never sent
