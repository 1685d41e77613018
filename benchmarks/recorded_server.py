"""A proxy that asks a real server each question once, and can strip its log-probabilities."""

import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from pytest_eai.records.values import JsonObject, digest

Start = Callable[[], AbstractContextManager[tuple[str, str]]]  # gives a base URL and a model

_ASKING: dict[tuple[str, str], threading.Lock] = {}


class Recording:
    """A deployment's responses, kept in a folder. Its server starts only when one is missing."""

    def __init__(self, folder: Path, start: Start, servers: ExitStack) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._start, self._servers = folder, start, servers
        self._server: tuple[str, str] | None = None
        self._starting = threading.Lock()

    def response(self, body: JsonObject, time_asked: int) -> tuple[int, str, str]:
        """A status, a content type and a body. A repeated request has a response of its own."""
        path = self._folder / f"{digest(body)[:16]}-{time_asked}.json"
        if path.exists():
            _, status, kind, text = json.loads(path.read_text(encoding="utf-8"))
            return status, kind, text
        with self._starting:
            self._server = self._server or self._servers.enter_context(self._start())
        url, model = self._server
        # Two sides of one server ask alike. In turn, the second finds its prompt in the cache.
        with _ASKING.setdefault((url, digest(body)), threading.Lock()):
            route, sent = f"{url}/chat/completions", body | {"model": model}
            given = httpx.post(route, json=sent, timeout=None, trust_env=False)
        response = given.status_code, given.headers["content-type"], given.text
        if not given.is_server_error:
            path.write_text(json.dumps([body, *response]), encoding="utf-8")
        return response


@contextmanager
def recorded(label: str, start: Start, replies: Path) -> Iterator[Recording]:
    with ExitStack() as servers:
        yield Recording(replies / re.sub(r"\W+", "-", label), start, servers)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def replaying(recording: Recording, *, logprobs: bool = True) -> Iterator[str]:
    """Yields a base URL."""
    asked: Counter[str] = Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            asked[digest(body)] += 1
            status, kind, text = recording.response(body, asked[digest(body)])
            if status == 200 and body.get("logprobs") and not logprobs:
                completion = json.loads(text)
                completion["choices"][0]["logprobs"] = None
                text = json.dumps(completion)
            self.send_response(status)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_: object) -> None:
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
