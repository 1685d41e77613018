"""A loopback server that puts a fault between the client and the sound simulator."""

import asyncio
import copy
import heapq
import itertools
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from benchmarks.incidents.exchange import Call, Exchange, Fault, Reply
from pytest_eai.records.values import JsonObject
from pytest_eai.simulator.completion import Refusal, tokens_in
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.framing import DONE, error_body, event
from pytest_eai.simulator.handler import OTHER_ROUTES
from pytest_eai.simulator.model import SimulatedModel
from pytest_eai.simulator.request import read_request
from pytest_eai.simulator.task_lookup import TaskLookup

OUTPUT_TOKENS_A_SECOND = 100
PROMPT_TOKENS_A_SECOND = 10_000
FIRST_TOKEN_SECONDS = 0.2

_IDLE_TURNS = 3  # a socket that is ready shows in the loop's queue one turn later


class Clock:
    """Simulated time, which moves on only when the client has nothing left to do but wait.

    It runs on the client's own event loop. So requests overlap, and follow each other, just as
    they would at a server of that speed, however busy this machine is.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self._sleepers: list[tuple[float, int, asyncio.Future[None]]] = []
        self._order = itertools.count()
        self._ticking: asyncio.Task[None] | None = None

    async def sleep(self, seconds: float) -> None:
        woken = asyncio.get_running_loop().create_future()
        heapq.heappush(self._sleepers, (self.now + seconds, next(self._order), woken))
        if self._ticking is None or self._ticking.done():
            self._ticking = asyncio.create_task(self._tick())
        await woken

    async def _tick(self) -> None:
        runnable = asyncio.get_running_loop()._ready  # asyncio has no public way to ask
        while self._sleepers:
            idle = 0
            while idle < _IDLE_TURNS:
                await asyncio.sleep(0)
                idle = 0 if runnable else idle + 1
            due, _, woken = heapq.heappop(self._sleepers)
            if not woken.done():
                self.now = due
                woken.set_result(None)


@dataclass
class Traffic:
    requests: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    most_in_flight: int = 0
    changed: int = 0  # requests or replies that the fault altered


class Proxy:
    def __init__(self, fault: Fault, clock: Clock, deployment: Deployment, name: str) -> None:
        self.traffic = Traffic()
        self._fault, self._clock = fault, clock
        self._model = SimulatedModel(TaskLookup([]), deployment, name)
        self._chance = random.Random(f"{deployment.seed}/{name}")
        self._in_flight: list[Exchange] = []
        self._earlier: list[Exchange] = []
        self._memory: dict[Any, Any] = {}
        self._written: Reply | None = None

    async def complete(self, http: web.Request) -> web.Response:
        sent, route = await http.read(), OTHER_ROUTES.get(http.path.rpartition("/")[2])
        self.traffic.requests += 1
        others = list(self._in_flight)
        x = Exchange(_as_read(sent), self._ask, self._chance, others, self._earlier, self._memory)
        x.sent, request = json.loads(sent), _as_read(sent)
        try:
            if route:
                x.body, request = route.read(x.body), route.read(x.sent)
            self._fault(x)
            reply = x.reply
        except Refusal as refusal:
            self.traffic.changed += 1
            body, wait = error_body(refusal.status, str(refusal)), {"Retry-After": "0"}
            return web.json_response(body, status=refusal.status, headers=wait)
        self._count(x, request)
        self._earlier.append(x)
        self._in_flight.append(x)
        try:
            await self._clock.sleep(
                FIRST_TOKEN_SECONDS
                + reply.prompt_tokens / PROMPT_TOKENS_A_SECOND
                + reply.completion_tokens / OUTPUT_TOKENS_A_SECOND
            )
        finally:
            self._in_flight = [other for other in self._in_flight if other is not x]
        envelope = {"id": f"chatcmpl-{self._chance.getrandbits(64):x}", "model": request["model"]}
        envelope |= {"created": 0, **x.envelope}
        if not request.get("stream"):
            [body] = x.reframe([_whole(x, envelope)])
            return web.json_response(route.whole(body) if route else body, headers=x.headers)
        deltas = x.restream(list(_deltas(x)))
        events, ending = (
            route.stream(_whole(x, envelope), deltas) if route else _stream(x, envelope, deltas)
        )
        headers = {"Content-Type": "text/event-stream", **x.headers}
        return web.Response(body=b"".join([*events, ending]), headers=headers)

    def _ask(self, body: JsonObject) -> Reply:
        made = self._model.answer(read_request(body))
        self._written = Reply(
            made.reasoning,
            made.content,
            [Call(call.name, call.arguments) for call in made.calls],
            made.ended,
            made.prompt_tokens,
            made.completion_tokens,
            tokens_in(made.reasoning),
            made.logprobs,
        )
        reply = copy.copy(self._written)
        reply.calls = list(map(copy.copy, reply.calls))
        return reply

    def _count(self, x: Exchange, request: JsonObject) -> None:
        traffic = self.traffic
        traffic.prompt_tokens += x.reply.prompt_tokens
        traffic.output_tokens += x.reply.completion_tokens
        traffic.most_in_flight = max(traffic.most_in_flight, len(x.neighbours) + 1)
        same_request = json.dumps(x.body) == json.dumps(request)  # the order of keys counts
        traffic.changed += not same_request or x.reply != self._written or x.restream is not list


def _as_read(sent: bytes) -> JsonObject:
    """To a sound server, a field that is null is not there."""
    return {name: value for name, value in json.loads(sent).items() if value is not None}


def _whole(x: Exchange, envelope: JsonObject) -> JsonObject:
    reply = x.reply
    message: JsonObject = {"role": "assistant", "content": reply.content or None}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [_call(x, n, call.arguments) for n, call in enumerate(reply.calls)]
    choice = {"message": message, **_ending(reply)}
    return {**envelope, "object": "chat.completion", "choices": [choice], **_usage(x)}


def _stream(
    x: Exchange, envelope: JsonObject, deltas: list[JsonObject]
) -> tuple[list[bytes], bytes]:
    envelope = {**envelope, "object": "chat.completion.chunk"}
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"delta": {}, **_ending(x.reply)})
    chunks = [{**envelope, "choices": [choice]} for choice in choices]
    if x.reports_usage and (x.body.get("stream_options") or {}).get("include_usage"):
        chunks.append({**envelope, "choices": [], **_usage(x)})
    return list(map(event, x.reframe(chunks))), DONE


def _deltas(x: Exchange) -> Iterator[JsonObject]:
    yield {"role": "assistant"}
    yield from ({"reasoning_content": half} for half in _halves(x.reply.reasoning))
    yield from ({"content": half} for half in _halves(x.reply.content))
    for n, call in enumerate(x.reply.calls):
        yield {"tool_calls": [_call(x, n, "")]}
        for half in _halves(call.arguments):
            yield {"tool_calls": [{"index": n, "function": {"arguments": half}}]}


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _call(x: Exchange, index: int, arguments: str) -> JsonObject:
    function = {"name": x.reply.calls[index].name, "arguments": arguments}
    name = f"call_{x.chance.getrandbits(48):012x}"
    return {"index": index, "id": name, "type": "function", "function": function}


def _ending(reply: Reply) -> JsonObject:
    return {
        "index": 0,
        "finish_reason": reply.ended or ("tool_calls" if reply.calls else "stop"),
        "logprobs": None if reply.logprobs is None else {"content": list(reply.logprobs)},
    }


def _usage(x: Exchange) -> JsonObject:
    reply = x.reply
    usage = {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.completion_tokens,
        "total_tokens": reply.prompt_tokens + reply.completion_tokens,
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    if reply.cached_tokens is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": reply.cached_tokens}
    return {"usage": usage} if x.reports_usage else {}
