"""BFCL's wheel, which holds its tasks and its code. It is read, and never installed."""

import hashlib
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

from pytest_eai.kinds.downloads import cached_file
from pytest_eai.records.errors import UsageError
from pytest_eai.records.values import JsonObject

REQUIREMENT = "bfcl-eval==2026.3.23"
FILE_NAME = "bfcl_eval-2026.3.23-py3-none-any.whl"
SHA256 = "3bb6dfa5f0c68ad403c9ec50b00db2bb3b4cc9b38ab1ff33f48fe30d853d3a0a"

_SIZE = 1_925_664
_CODE = ("bfcl_eval/__init__.py", "bfcl_eval/constants/", "bfcl_eval/eval_checker/")
_HOW_TO_GET = f"`pip download --no-deps {REQUIREMENT}` gets it"


class Wheel:
    def __init__(self, path: Path) -> None:
        # Everything is read from the bytes that were hashed, whatever becomes of the file.
        try:
            with path.open("rb") as file:
                content = file.read(_SIZE + 1)
        except OSError as error:
            raise UsageError(f"Cannot read BFCL's wheel: {error}. {_HOW_TO_GET}.") from error
        if hashlib.sha256(content).hexdigest() != SHA256:
            raise UsageError(
                f"{path} is not {FILE_NAME}, or is damaged: its sha256 should be {SHA256}. "
                f"{_HOW_TO_GET}."
            )
        self._archive = zipfile.ZipFile(io.BytesIO(content))

    def rows(self, data_file: str) -> list[JsonObject]:
        lines = self._archive.read(f"bfcl_eval/data/{data_file}").splitlines()
        return [json.loads(line) for line in lines if line.strip()]

    def sources(self) -> dict[str, str]:
        """The code of the checkers and simulators, by file name."""
        return {
            name: self._archive.read(name).decode()
            for name in self._archive.namelist()
            if name.startswith(_CODE) and name.endswith(".py")
        }


def fetch_wheel() -> Path:
    return cached_file(FILE_NAME, SHA256, "pip's package index", _download)


def _download(folder: Path) -> Path:
    # Only a wheel: pip would run a source distribution's code.
    options = ["--no-deps", "--only-binary=:all:", "--no-input", "--disable-pip-version-check"]
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, "--dest", str(folder), REQUIREMENT],
        capture_output=True,
        text=True,
        errors="replace",
    )
    if pip.returncode:
        last_line = pip.stderr.strip().rpartition("\n")[2]
        raise UsageError(
            f"pip cannot download {REQUIREMENT} ({last_line}). Check the network and pip's index, "
            f"or name a local copy in endpoints.yaml: `datasets: {{bfcl: {FILE_NAME}}}`."
        )
    return folder / FILE_NAME
