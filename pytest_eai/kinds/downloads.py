"""Data sets that are downloaded once, pinned by their hash, and those on the Hugging Face hub."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import httpx

from pytest_eai.records.errors import UsageError
from pytest_eai.records.secrets import scrub

_IS_OFFLINE = ContextVar("is_offline", default=False)


class NotFetched(UsageError):
    """A file is not in the cache, and may not be downloaded now."""


@contextmanager
def without_downloads(applies: bool = True) -> Iterator[None]:
    token = _IS_OFFLINE.set(applies)
    try:
        yield
    finally:
        _IS_OFFLINE.reset(token)


def cache_directory() -> Path:
    from platformdirs import user_cache_path  # workers never download

    chosen = os.environ.get("EAI_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("pytest-eai")


def cached_file(name: str, sha256: str, origin: str, download: Callable[[Path], Path]) -> Path:
    """The file with that hash. `download` saves it under a folder given, and returns its path."""
    from filelock import FileLock

    path = cache_directory() / sha256[:16] / name
    try:
        # Looking before locking lets a filled cache be read-only.
        if not _holds(path, sha256):
            if _IS_OFFLINE.get():
                raise NotFetched(f"{name} is not fetched.")
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.parent / "download.lock"):
                if not _holds(path, sha256):
                    _fill(path, sha256, origin, download)
    except OSError as error:
        raise UsageError(
            f"Cannot use the cache at {path.parent}: {error}. EAI_CACHE_DIR chooses another folder."
        ) from error
    return path


def _fill(path: Path, sha256: str, origin: str, download: Callable[[Path], Path]) -> None:
    again = " again, as the cached copy is damaged" if path.exists() else ""
    print(f"eai: fetching {path.name} from {origin}{again}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix="partial-") as folder:
        downloaded = download(Path(folder))
        if not _holds(downloaded, sha256):
            raise UsageError(
                f"{path.name} from {origin} is not the pinned file: its sha256 should be {sha256}. "
                "It was not kept. Try again, and check any mirror or proxy on the way."
            )
        downloaded.replace(path)


def _holds(path: Path, sha256: str) -> bool:
    if not path.is_file():
        return False
    found = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            found.update(block)
    return found.hexdigest() == sha256


@dataclass(frozen=True)
class HubFile:
    dataset: str  # its key under `datasets:`
    repository: str
    revision: str
    path: str
    sha256: str

    def fetch(self) -> Path:
        origin = f"the Hugging Face data set {self.repository}"
        return cached_file(PurePosixPath(self.path).name, self.sha256, origin, self._download)

    def _download(self, folder: Path) -> Path:
        hub = os.environ.get("HF_ENDPOINT", "").rstrip("/") or "https://huggingface.co"
        url = f"{hub}/datasets/{self.repository}/resolve/{self.revision}/{self.path}"
        token, saved = _token(), folder / "download"
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes"):
            raise self._error("HF_HUB_OFFLINE is set")
        # The hub redirects to its storage, and httpx sends the token to no other host.
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            with (
                httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as got,
                saved.open("wb") as file,
            ):
                if not got.is_success:
                    raise self._error(f"HTTP {got.status_code}", got.status_code)
                file.writelines(got.iter_bytes())
        except (httpx.HTTPError, httpx.InvalidURL, ImportError, ValueError) as error:
            raise self._error(scrub(str(error), [token]) or type(error).__name__) from None
        return saved

    def _error(self, cause: str, status: int | None = None) -> UsageError:
        words = (
            f"Cannot download {self.path} of {self.repository}: {cause.rstrip('.')}. "
            "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE, and try again."
        )
        if status in (401, 403):
            words = (
                f"No access to the data set {self.repository}. Sign in at "
                f"https://huggingface.co/datasets/{self.repository} and accept its terms, make a "
                "token that may read gated repositories at https://huggingface.co/settings/tokens, "
                "and put it in HF_TOKEN."
            )
        return UsageError(
            f"{words} Or name a local copy in endpoints.yaml: `datasets: {{{self.dataset}: PATH}}`."
        )


def _token() -> str:
    """Finds the user's token in HF_TOKEN, or else where `hf auth login` saves it."""
    token = os.environ.get("HF_TOKEN", "").strip()
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    with suppress(OSError, ValueError, RuntimeError):
        file = Path(os.environ.get("HF_TOKEN_PATH") or f"{home}/token").expanduser()
        token = token or file.read_text()
    return "".join(token.split())
