import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_eai.kinds.downloads import cached_file
from pytest_eai.records.errors import UsageError

CONTENT = b"the pinned bytes"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EAI_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Source:
    def __init__(self, content=CONTENT, half_way=lambda: None):
        self.content, self.half_way, self.downloads = content, half_way, 0

    def fetch(self):
        return cached_file("data.bin", SHA256, "a source", self.download)

    def download(self, folder):
        self.downloads += 1
        path = folder / "data.bin"
        path.write_bytes(self.content[:4])
        self.half_way()
        path.write_bytes(self.content)
        return path


def test_a_file_is_fetched_once_and_says_so(cache, capsys):
    source = Source()
    assert source.fetch().read_bytes() == CONTENT
    assert cache in source.fetch().parents
    assert source.downloads == 1
    assert capsys.readouterr() == ("", "eai: fetching data.bin from a source\n")


def test_runs_that_race_download_once_and_none_sees_half_a_file():
    source = Source(half_way=lambda: time.sleep(0.1))
    start = threading.Barrier(4)

    def run(_):
        start.wait()
        return source.fetch().read_bytes()

    with ThreadPoolExecutor(4) as runs:
        assert list(runs.map(run, range(4))) == [CONTENT] * 4
    assert source.downloads == 1


def test_a_damaged_copy_is_fetched_again(capsys):
    Source().fetch().write_bytes(b"rot")
    assert Source().fetch().read_bytes() == CONTENT
    assert "the cached copy is damaged" in capsys.readouterr().err


def test_a_download_with_another_hash_is_not_kept(cache):
    with pytest.raises(UsageError, match="not the pinned file"):
        Source(b"something else").fetch()
    assert list(cache.rglob("data.bin")) == []


def test_an_interrupted_download_leaves_nothing_in_the_way(cache):
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Source(half_way=interrupt).fetch()
    assert list(cache.rglob("data.bin")) == []
    assert Source().fetch().read_bytes() == CONTENT


def test_a_cache_that_cannot_be_written_names_the_variable(cache):
    cache.write_text("a file in the folder's place")
    with pytest.raises(UsageError, match="EAI_CACHE_DIR"):
        Source().fetch()
