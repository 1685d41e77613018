"""Does `pytest --eai-drift` pass sound deployments of a real model, and fail the others?

    python -m benchmarks.drift_real_servers

It needs Ollama and llama.cpp on PATH, runs one server at a time on one thread, prints a Markdown
table, and exits 1 if a deployment does not get the result expected of it.
"""

import json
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


@dataclass(frozen=True)
class Case:
    label: str
    deployment: Deployment
    finding: str | None = None  # the note that must fail it. None: it must pass


@contextmanager
def llama_cpp(
    f16: Path, options: str = "", *, slots: int = 1, precision: str | None = None
) -> Iterator[JsonObject]:
    with tempfile.TemporaryDirectory() as folder:
        weights = quantize(f16, precision, Path(folder)) if precision else f16
        with running_llama_cpp(weights, *options.split(), slots=slots, context=CONTEXT) as url:
            yield endpoint(url, MODEL, concurrency=slots)


@contextmanager
def ollama(
    *, slots: int, kv_cache: str | None = None, **parameters: float | None
) -> Iterator[JsonObject]:
    with running_ollama(slots=slots, kv_cache=kv_cache) as server:
        model = server.deploy("benchmark", "f16", num_ctx=CONTEXT, **parameters)
        yield endpoint(server.base_url, model, concurrency=slots)


def cases(f16: Path) -> list[Case]:
    drift = "numeric-drift"
    return [
        *(Case(f"Ollama, {slots} at once", ollama(slots=slots)) for slots in (1, 3, 5, 14, 28)),
        Case("Ollama, 4 at once, batches of 16 tokens", ollama(slots=4, num_batch=16)),
        Case("Ollama, 6 at once, flash attention", ollama(slots=6, kv_cache="f16")),
        # Few of these: conda-forge's llama.cpp uses no AVX, and is several times slower at F16.
        *(Case(f"llama.cpp, {slots} at once", llama_cpp(f16, slots=slots)) for slots in (7, 28)),
        Case("llama.cpp, 14 at once, no flash attention", llama_cpp(f16, "-fa off", slots=14)),
        Case("llama.cpp, Q5_K_M weights", llama_cpp(f16, slots=8, precision="Q5_K_M"), drift),
        Case("llama.cpp, Q4_0 weights", llama_cpp(f16, slots=8, precision="Q4_0"), drift),
        Case("Ollama, 4-bit KV cache", ollama(slots=8, kv_cache="q4_0"), drift),
        Case("Ollama, default penalty", ollama(slots=8, repeat_penalty=None), "hidden-sampling"),
    ]


def save_reference(folder: Path, deployment: Deployment) -> None:
    with deployment as reference:
        write_config(folder, reference, {})
        status, output = run_plugin(
            folder, "--eai-drift", "--eai-save-reference=f16.json", quiet=True
        )
    if status != ExitStatus.PASSED:
        raise EaiError(f"The reference could not be saved:\n{output}")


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
        save_reference(folder, ollama(slots=8))
        size = (folder / "f16.json").stat().st_size
        print(f"The reference is F16 on Ollama, 8 at once. Its file has {size:,} bytes.\n")
        print("| Deployment | Distance | Notes | Exit | Seconds |\n|---|---|---|---|---|")
        unexpected = [case.label for case in cases(f16) if not measure(folder, case)]
    print(f"\nNot as expected: {'; '.join(unexpected)}" if unexpected else "\nAll as expected.")
    return 1 if unexpected else 0


if __name__ == "__main__":
    run_command(main)
