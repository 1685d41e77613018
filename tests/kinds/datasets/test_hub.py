"""Downloads from a stand-in for the hub, which redirects to its storage as the real one does."""

import hashlib
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pytest_eai.kinds.downloads import HubFile
from pytest_eai.records.errors import UsageError

CONTENT = b"the data"
FILE = HubFile("d", "org/d", "rev", "data/file.bin", hashlib.sha256(CONTENT).hexdigest())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.headers["Authorization"])
        self.send_response(302 if self.server.redirect else 200)
        self.send_header("Location", self.server.redirect)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def servers(tmp_path, monkeypatch):
    with ExitStack() as stack:
        hub, storage = (stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler)) for _ in "ab")
        for server in (hub, storage):
            server.seen, server.redirect, server.content = [], "", CONTENT
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        hub.redirect = f"http://127.0.0.1:{storage.server_port}/blob"
        for name in ("HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}/")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("EAI_CACHE_DIR", str(tmp_path / "cache"))
        yield hub, storage


def test_a_saved_token_goes_to_the_hub_and_not_to_its_storage(servers, tmp_path):
    (tmp_path / "token").write_text("hf_saved\n")
    assert FILE.fetch().read_bytes() == CONTENT
    assert [server.seen for server in servers] == [["Bearer hf_saved"], [None]]


def test_a_download_that_breaks_off_is_not_kept(servers, tmp_path):
    servers[1].content = CONTENT[:3]
    with pytest.raises(UsageError, match=r"Cannot download data/file\.bin"):
        FILE.fetch()
    assert not list(tmp_path.rglob("file.bin"))


def test_offline_nothing_is_asked(servers, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(UsageError, match="HF_HUB_OFFLINE is set"):
        FILE.fetch()
    assert servers[0].seen == []
