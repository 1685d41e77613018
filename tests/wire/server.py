"""A scripted HTTP server on loopback, for any test that needs an endpoint to misbehave.

with serve(error(503, "busy"), stream(text("9"))) as server:  # in turn; the last one repeats
with serve(lambda request: ...) as server:                    # a Response for each Request
    server.endpoint(retries=0), server.url, server.requests, server.bodies
"""

import json
import socket
import struct
import threading
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pytest_eai.records.endpoint import Endpoint

DONE = b"data: [DONE]\n\n"


@dataclass
class Request:
    method: str
    path: str
    headers: dict  # names in lower case
    body: dict | None
    port: int  # the client's, which tells connections apart


@dataclass
class Response:
    pieces: Iterable = ()  # bytes to send, each as its own HTTP chunk, or seconds to pause
    status: int = 200
    headers: dict = field(default_factory=dict)
    ending: str = "clean"  # or "close" (no last chunk), "reset", "hang"


def chunk(delta=None, finish=None, **fields):
    return {"choices": [{"index": 0, "delta": delta or {}, "finish_reason": finish}], **fields}


def text(content, finish="stop", **fields):
    return chunk({"content": content}, finish, **fields)


def event(document):
    return b"data: " + json.dumps(document).encode() + b"\n\n"


def stream(*chunks, done=True, **options):
    """Dicts become events; bytes and pauses go as they are."""
    pieces = [event(each) if isinstance(each, dict) else each for each in chunks]
    headers = {"Content-Type": "text/event-stream", **options.pop("headers", {})}
    return Response([*pieces, DONE] if done else pieces, headers=headers, **options)


def whole(document, status=200, headers=None):
    headers = {"Content-Type": "application/json", **(headers or {})}
    return Response([json.dumps(document).encode()], status, headers)


def completion(message, finish="stop", **fields):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return whole({"choices": [choice], **fields})


def error(status, message, headers=None, **fields):
    return whole({"error": {"message": message, **fields}}, status, headers)


def answer(request, content="391", **fields):
    """A sound reply, streamed if the request asks for that."""
    if request.body.get("stream"):
        return stream(text(content, **fields))
    return completion({"content": content}, **fields)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # the client hung up
            super().handle()

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = json.loads(content) if content else None
        request = Request(self.command, self.path, headers, body, self.client_address[1])
        self._send(self.server.respond(request))

    do_GET = do_POST

    def _send(self, response):
        self.send_response_only(response.status)
        for name, value in {**response.headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in response.pieces:
            if not isinstance(piece, bytes):
                if self.server.stopping.wait(piece):
                    return
            elif piece:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if response.ending == "clean":
            self.wfile.write(b"0\r\n\r\n")
            return
        self.close_connection = True
        if response.ending == "hang":
            self.server.stopping.wait()
        elif response.ending == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script = list(script)
        self.requests = []
        self.stopping = threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        self._lock = threading.Lock()

    @property
    def bodies(self):
        return [request.body for request in self.requests]

    def endpoint(self, **fields):
        return Endpoint(**{"name": "test", "base_url": self.url, "model": "m", **fields})

    def respond(self, request):
        with self._lock:
            self.requests.append(request)
            step = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        return step(request) if callable(step) else step


@contextmanager
def serve(*script, tls=None):
    """`tls` is a server-side SSLContext."""
    with Server(script, tls) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.002,), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()
            thread.join()
