"""Starts a real API server on loopback, with the scripted model behind it."""

import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from local.process import free_port, serving
from local.scripted.families import FAMILIES
from local.scripted.install import HOME, SERVERS, installed_python
from local.scripted.model import Draft
from pytest_eai.records.errors import EaiError

_ROOT = Path(__file__).parents[2]
_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # nothing is compiled when it is installed
    "PYTHONPATH": str(_ROOT),
    "SGLANG_CACHE_DIR": str(HOME / "cache"),
    "SGLANG_USE_CPU_ENGINE": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "VLLM_CACHE_ROOT": str(HOME / "cache"),
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_TARGET_DEVICE": "cpu",
}
Drafter = Callable[..., Draft]  # as `ScriptedModel.draft`


@dataclass(frozen=True)
class Setup:
    """A sound deployment, but for what is given. An empty parser is none at all."""

    server: str
    model: str
    tool_parser: str | None = None
    reasoning_parser: str | None = None
    template: str | None = None  # the name of another model's, in trl's wheel
    tokens_per_step: int = 1  # more, as with speculative decoding
    options: tuple[str, ...] = ()  # the server's own

    def arguments(self, folder: str, port: int) -> list[str]:
        family = FAMILIES[self.model]
        if self.server not in family.parsers:
            raise EaiError(f"{self.model} cannot be served with {SERVERS[self.server]} here.")
        tools, reasoning = family.parsers[self.server]
        tools = tools if self.tool_parser is None else self.tool_parser
        reasoning = reasoning if self.reasoning_parser is None else self.reasoning_parser
        if self.server == "vllm":
            own = ["--model", folder, "--enforce-eager"]
            own += ["--enable-auto-tool-choice"] if tools else []
        else:
            own = ["--model-path", folder, "--device", "cpu", "--skip-server-warmup"]
            own += ["--nccl-port", str(free_port())]
        return [
            *own,
            *("--served-model-name", self.model, "--host", "127.0.0.1", "--port", str(port)),
            *(("--tool-call-parser", tools) if tools else ()),
            *(("--reasoning-parser", reasoning) if reasoning else ()),
            *family.options.get(self.server, ()),
            *self.options,
        ]


@contextmanager
def running(setup: Setup, draft: Drafter, port: int | None = None) -> Iterator[str]:
    """Yields the base URL. The server is installed first, if need be."""
    port = port or free_port()
    with tempfile.TemporaryDirectory() as folder, _answering(draft) as url:
        arguments = setup.arguments(folder, port)
        settings = asdict(setup) | {
            "folder": folder,
            "url": url,
            "vocabulary": str(HOME / "vocabulary.json"),
        }
        module = f"local.scripted.engine.on_{setup.server}"
        command = [str(installed_python(setup.server)), "-m", module, *arguments]
        env = os.environ | _ENVIRONMENT | {"SCRIPTED_ENGINE": json.dumps(settings)}
        with serving(command, f"http://127.0.0.1:{port}/v1/models", env):
            yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def _answering(draft: Drafter) -> Iterator[str]:
    """The model stays in this process, since the server's environment lacks what it imports."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(asdict(draft(**question))).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
