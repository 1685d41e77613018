"""Installs each server's pinned packages in an environment of its own, once."""

import hashlib
import re
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from local.process import run_program

HOME = user_cache_path("pytest-eai") / "scripted"
PINS = Path(__file__).with_name("pins")
SERVERS = {"vllm": "vLLM", "sglang": "SGLang"}
# Installed with its dependencies, since they differ between its CPU and CUDA builds.
TORCH = "torch==2.13.0"


def version_of(server: str) -> str:
    (version,) = re.findall(rf"^{server}==(.+)$", _pins(server), re.MULTILINE)
    return f"{SERVERS[server]} {version}"


def installed_python(server: str) -> Path:
    folder = HOME / server
    python, stamp = folder / "bin" / "python", folder / "installed"
    wanted = hashlib.sha256((TORCH + _pins("common") + _pins(server)).encode()).hexdigest()
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(HOME / f"{server}.lock"):
        if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
            print(f"Installing {version_of(server)} in {folder}", file=sys.stderr)
            run_program([sys.executable, "-m", "venv", "--clear", str(folder)])
            # Most of these files are never imported, and compiling them would double the wait.
            pip = [str(python), "-m", "pip", "install", "--no-compile", "--only-binary=:all:"]
            run_program([*pip, "--no-deps", "--requirement", str(PINS / f"{server}.txt")])
            run_program([*pip, TORCH])
            stamp.write_text(wanted)
    return python


def _pins(name: str) -> str:
    return (PINS / f"{name}.txt").read_text(encoding="utf-8")
