"""Does `pytest --eai-drift` pass sound deployments of a real model, and fail the others?

    python -m benchmarks.drift_real_servers

It needs Ollama and llama.cpp on PATH, runs one server at a time on one thread, prints a Markdown
table (and each run's report on stderr), and exits 1 if a deployment's result is not as expected.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from local.llama_cpp import find_llama_server, quantize, running_llama_cpp
from local.ollama import MODEL, running_ollama
from local.plugin_run import endpoint, run_plugin, write_config
from local.process import run_command
from pytest_eai.records.errors import EaiError, ExitStatus
from pytest_eai.records.values import JsonObject

Deployment = AbstractContextManager[JsonObject]  # serves while it is entered
CONTEXT = 512
REFERENCE_SLOTS = 8


@dataclass(frozen=True)
class Case:
    label: str
    deployment: Deployment
    finding: str | None = None  # the note that must fail it. None: it must pass


@contextmanager
def llama_cpp(weights: Path, *options: str, slots: int) -> Iterator[JsonObject]:
    with running_llama_cpp(weights, *options, slots=slots, context=CONTEXT) as url:
        yield endpoint(url, MODEL, concurrency=slots)


@contextmanager
def ollama(
    weights: str | Path = "f16",
    *,
    slots: int = REFERENCE_SLOTS,
    kv_cache: str | None = None,
    **parameters: float | None,
) -> Iterator[JsonObject]:
    with running_ollama(slots=slots, kv_cache=kv_cache) as server:
        model = server.deploy("benchmark", weights, tools=True, num_ctx=CONTEXT, **parameters)
        yield endpoint(server.base_url, model, concurrency=slots)


@contextmanager
def quantised(f16: Path, precision: str) -> Iterator[JsonObject]:
    with (
        tempfile.TemporaryDirectory() as folder,
        ollama(quantize(f16, precision, Path(folder))) as entry,
    ):
        yield entry


def cases(f16: Path) -> list[Case]:
    return [
        Case("Ollama, Q5_K_M weights", quantised(f16, "Q5_K_M"), "numeric-drift"),
        Case("Ollama, Q4_0 weights", quantised(f16, "Q4_0"), "numeric-drift"),
        Case("Ollama, 4-bit KV cache", ollama(kv_cache="q4_0"), "numeric-drift"),
        Case("Ollama, its default penalty", ollama(repeat_penalty=None), "hidden-sampling"),
        *(Case(f"Ollama, {n} in flight", ollama(slots=n)) for n in (1, 3, 5, 10, 14, 28)),
        Case("Ollama, 4 in flight, batches of 16 tokens", ollama(slots=4, num_batch=16)),
        Case("Ollama, 6 in flight, flash attention", ollama(slots=6, kv_cache="f16")),
        # Only two: conda-forge's llama.cpp is built without AVX, and takes minutes over each.
        Case("llama.cpp, 28 in flight", llama_cpp(f16, slots=28)),
        Case("llama.cpp, 7 in flight, no flash attention", llama_cpp(f16, "-fa", "off", slots=7)),
    ]


def save_reference(folder: Path, deployment: Deployment) -> None:
    with deployment as reference:
        write_config(folder, reference, {})
        status, output = run_plugin(
            folder, "--eai-drift", "--eai-save-reference=f16.json", quiet=True
        )
    if status != ExitStatus.PASSED:
        raise EaiError(f"The reference could not be saved:\n{output}")
    print(output, file=sys.stderr)


def measure(folder: Path, case: Case) -> bool:
    """Print the case's row, and say whether it is as expected."""
    report = folder / "report.json"
    report.unlink(missing_ok=True)
    with case.deployment as entry:
        write_config(folder, None, {"tested": entry})
        started = time.monotonic()
        status, output = run_plugin(
            folder, "--eai-drift", "--eai-reference=f16.json", f"--eai-json={report}", quiet=True
        )
        seconds = time.monotonic() - started
    if not report.exists():
        raise EaiError(f"{case.label} gave no report:\n{output}")
    (result,) = json.loads(report.read_text(encoding="utf-8"))["endpoints"]
    print(output, file=sys.stderr)
    drift = result["drift"]
    figure = drift["distance"]
    distance = f"{figure['value']:.4f} ± {figure['half_width']:.4f}" if figure else drift["reason"]
    codes = [note["code"] for note in result["notes"]]
    notes = ", ".join(f"`{code}`" for code in codes)
    print(f"| {case.label} | {distance} | {notes} | {status} | {seconds:.0f} |", flush=True)
    if case.finding:
        return status == ExitStatus.FAILED and case.finding in codes
    return status == ExitStatus.PASSED


def main() -> int:
    find_llama_server()
    with running_ollama() as server:
        f16 = server.gguf("f16")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_reference(folder, ollama())
        size = (folder / "f16.json").stat().st_size
        print(f"Reference: F16 on Ollama, {REFERENCE_SLOTS} in flight, saved in {size:,} bytes.\n")
        print("| Deployment | Distance | Notes | Exit | Seconds |\n|---|---|---|---|---|")
        unexpected = [case.label for case in cases(f16) if not measure(folder, case)]
    print(f"\nNot as expected: {'; '.join(unexpected)}" if unexpected else "\nAll as expected.")
    return 1 if unexpected else 0


if __name__ == "__main__":
    run_command(main)
