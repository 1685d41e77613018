"""A loopback endpoint that replies at a set pace, and notes when each attempt came and went.

It writes ready-made bytes to bare sockets. The simulator works out a real answer for each request,
and on a small machine it would be the bottleneck itself.
"""

import asyncio
import itertools
import json
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import cast

from pytest_eai.dispatch.background import BackgroundLoop
from pytest_eai.records.endpoint import ApiName
from pytest_eai.records.values import JsonObject
from pytest_eai.simulator.routes.base import Route
from pytest_eai.simulator.routes.messages import MessagesRoute
from pytest_eai.simulator.routes.responses import ResponsesRoute

TASK_MARK = "Speed task"  # opens every task's prompt. Other requests are answered at once
ANSWER = "42"

_LAST_WORDS = f"\nAnswer: {ANSWER}"
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n"
_STREAM_HEAD += b"transfer-encoding: chunked\r\n\r\n"
_IDENTITY = {"id": "chatcmpl-0123456789abcdef", "created": 1_767_225_600, "model": "m"}
_USAGE = {"prompt_tokens": 30, "completion_tokens": 200, "total_tokens": 230}


@dataclass(frozen=True)
class Pace:
    waits: Sequence[float] = (0.0,)  # before the first chunk, by order of arrival; they cycle
    chunks: int = 20
    gap: float = 0.0  # between two chunks
    chunk_chars: int = 5
    api: ApiName = "chat"

    @property
    def streaming(self) -> float:
        """Seconds from the first chunk to the last."""
        return (self.chunks - 1) * self.gap


@dataclass
class Traffic:
    """What the endpoint saw of the attempts."""

    url: str = ""
    arrived: threading.Event = field(default_factory=threading.Event)
    first_request: float = 0.0
    last_reply: float = 0.0
    answered: int = 0
    in_flight: int = 0
    most_in_flight: int = 0


def _framed(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _event(**fields: object) -> bytes:
    return _framed(json.dumps(_IDENTITY | {"object": "chat.completion.chunk"} | fields))


def _delta(delta: JsonObject, finish_reason: str | None = None) -> bytes:
    return _event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])


def _chat(texts: list[str]) -> list[bytes]:
    writes = [_delta({"content": text}) for text in texts]
    writes[0] = _delta({"role": "assistant", "content": ""}) + writes[0]
    writes[-1] += _delta({}, "stop") + _event(choices=[], usage=_USAGE) + _framed("[DONE]")
    return writes


def _translated(route: Route, texts: list[str]) -> list[bytes]:
    message = {"role": "assistant", "content": "".join(texts)}
    usage = _USAGE | {"completion_tokens_details": {"reasoning_tokens": 0}}
    choice = {"message": message, "finish_reason": "stop", "logprobs": None}
    whole = _IDENTITY | {"choices": [choice], "usage": usage}
    writes, ending = route.stream(whole, [{"content": text} for text in texts])
    writes[-1] += ending
    return [b"%x\r\n%s\r\n" % (len(each), each) for each in writes]


_EVENTS: dict[ApiName, Callable[[list[str]], list[bytes]]] = {
    "chat": _chat,
    "responses": partial(_translated, ResponsesRoute()),
    "messages": partial(_translated, MessagesRoute()),
}


def _stream(pace: Pace) -> list[bytes]:
    """A whole response, as the writes to make. Its words are random, so it compresses little."""
    draw = random.Random(0)
    texts = [
        "".join(draw.choices("etaoinshrdlu  ", k=pace.chunk_chars)) for _ in range(pace.chunks - 1)
    ]
    writes = _EVENTS[pace.api]([*texts, _LAST_WORDS])
    writes[0] = _STREAM_HEAD + writes[0]
    writes[-1] += b"0\r\n\r\n"
    return writes if pace.gap else [b"".join(writes)]


class _Replies:
    def __init__(self, pace: Pace, traffic: Traffic) -> None:
        self._gap = pace.gap
        self._waits = itertools.cycle(pace.waits)
        self._writes = _stream(pace)
        self._traffic = traffic
        self._short_reply = _stream(Pace(chunks=2, api=pace.api))[0]

    def answer(self, body: bytes, transport: asyncio.Transport) -> None:
        if TASK_MARK.encode() not in body:
            transport.write(self._short_reply)
            return
        traffic = self._traffic
        if not traffic.arrived.is_set():
            traffic.first_request = time.monotonic()
            traffic.arrived.set()
        traffic.in_flight += 1
        traffic.most_in_flight = max(traffic.most_in_flight, traffic.in_flight)
        loop = asyncio.get_running_loop()
        start = loop.time() + next(self._waits)
        loop.call_at(start, self._write, transport, 0, start)

    def _write(self, transport: asyncio.Transport, index: int, due: float) -> None:
        if transport.is_closing():
            self._traffic.in_flight -= 1
            return
        transport.write(self._writes[index])
        if index + 1 < len(self._writes):
            due += self._gap
            asyncio.get_running_loop().call_at(due, self._write, transport, index + 1, due)
        else:
            self._traffic.in_flight -= 1
            self._traffic.answered += 1
            self._traffic.last_reply = time.monotonic()


class _Connection(asyncio.Protocol):
    def __init__(self, answer: Callable[[bytes, asyncio.Transport], None]) -> None:
        self._answer = answer
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, complete, body = self._received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if complete and len(body) >= (int(length[1]) if length else 0):
            self._received = b""
            self._answer(body, self._transport)


@contextmanager
def serving(pace: Pace) -> Iterator[Traffic]:
    """In a thread of this process, whose CPU is never counted."""
    traffic = Traffic()
    replies = _Replies(pace, traffic)
    with closing(BackgroundLoop()) as background:
        loop = background.loop
        listening = loop.create_server(
            lambda: _Connection(replies.answer), "127.0.0.1", 0, backlog=4096
        )
        server = background.submit(listening).result()
        traffic.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        try:
            yield traffic
        finally:
            loop.call_soon_threadsafe(server.close)
