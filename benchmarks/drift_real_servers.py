"""Does `pytest --eai-drift` pass sound deployments of a real model, and fail the others?

    python -m benchmarks.drift_real_servers [--replies FOLDER] [--only WORDS]

Each deployment is asked once, through a proxy. The plugin then runs on those replies three times:
as they came, without the endpoint's log-probabilities, and without either side's.

It needs Ollama and llama.cpp on PATH, runs one server at a time on one thread, prints a Markdown
table (and each run's report on stderr), and exits 1 if a deployment's result is not as expected.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.recorded_server import Start, recorded, replaying
from local.llama_cpp import quantize, running_llama_cpp
from local.ollama import MODEL, running_ollama
from local.plugin_run import endpoint, run_plugin, write_config
from local.process import run_command
from pytest_eai.records.errors import EaiError, ExitStatus
from pytest_eai.records.values import JsonObject

CONTEXT = 512
SLOTS = 8
MOST_TOKENS = 20_000
# Whether the endpoint, and the reference, keep their log-probabilities.
VARIANTS = ((True, True), (False, True), (False, False))
DRIFT = ("numeric-drift",) * 3


@dataclass(frozen=True)
class Case:
    label: str
    start: Start
    slots: int = SLOTS
    findings: tuple[str, ...] | None = ()  # the note that fails each variant. None: it may pass


def f16_weights() -> Path:
    with running_ollama() as server:
        return server.gguf("f16")


@contextmanager
def llama_cpp(slots: int, *options: str) -> Iterator[tuple[str, str]]:
    with running_llama_cpp(f16_weights(), *options, slots=slots, context=CONTEXT) as url:
        yield url, MODEL


@contextmanager
def ollama(
    slots: int = SLOTS,
    weights: str | Path = "f16",
    kv_cache: str = "f16",
    **parameters: float | None,
) -> Iterator[tuple[str, str]]:
    with running_ollama(slots=slots, kv_cache=kv_cache) as server:
        model = server.deploy("benchmark", weights, tools=True, num_ctx=CONTEXT, **parameters)
        yield server.base_url, model


@contextmanager
def quantised(precision: str) -> Iterator[tuple[str, str]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        ollama(weights=quantize(f16_weights(), precision, Path(folder))) as served,
    ):
        yield served


REFERENCE = Case("reference", ollama)
CASES = (
    Case("Q5_K_M weights", partial(quantised, "Q5_K_M"), findings=DRIFT),
    Case("Q4_0 weights", partial(quantised, "Q4_0"), findings=DRIFT),
    Case("4-bit KV cache", partial(ollama, kv_cache="q4_0"), findings=DRIFT),
    Case(
        "Ollama's default penalty",
        partial(ollama, repeat_penalty=None),
        findings=("hidden-sampling", *DRIFT[1:]),
    ),
    Case("Q8_0 weights", partial(ollama, weights="q8_0"), findings=None),
    Case("8-bit KV cache", partial(ollama, kv_cache="q8_0"), findings=None),
    *(Case(f"{n} in flight", partial(ollama, n), n) for n in (1, 3, 5, 10, 14, 28)),
    Case("4 in flight, batches of 16 tokens", partial(ollama, 4, num_batch=16), 4),
    Case("6 in flight", partial(ollama, 6), 6),
    # Only one: conda-forge's llama.cpp is built without AVX, and takes minutes.
    Case("llama.cpp, 28 in flight", partial(llama_cpp, 28), 28),
)


def save_references(folder: Path, replies: Path) -> None:
    with recorded(REFERENCE.label, REFERENCE.start, replies) as recording:
        for logprobs in (True, False):
            with replaying(recording, logprobs=logprobs) as url:
                write_config(folder, endpoint(url, MODEL, concurrency=SLOTS), {})
                status, output = run_plugin(
                    folder, "--eai-drift", f"--eai-save-reference={logprobs}.json", quiet=True
                )
            if status != ExitStatus.PASSED:
                raise EaiError(f"The reference could not be saved:\n{output}")
            print(output, file=sys.stderr)


def measure(folder: Path, url: str, case: Case, *, reference_logprobs: bool) -> JsonObject:
    """The endpoint's part of the JSON report."""
    report = folder / "report.json"
    report.unlink(missing_ok=True)
    write_config(folder, None, {"tested": endpoint(url, MODEL, concurrency=case.slots)})
    reference = f"--eai-reference={reference_logprobs}.json"
    _, output = run_plugin(folder, "--eai-drift", reference, f"--eai-json={report}", quiet=True)
    if not report.exists():
        raise EaiError(f"{case.label} gave no report:\n{output}")
    print(output, file=sys.stderr)
    result: JsonObject = json.loads(report.read_text(encoding="utf-8"))["endpoints"][0]
    return result


def cell(result: JsonObject) -> str:
    drift = result["drift"]
    figure = drift["reason"]
    if distance := drift["distance"]:
        figure = f"{distance['value']:.4f} ± {distance['half_width']:.4f}"
    elif rate := drift.get("fork_rate"):
        figure = f"{rate['value']:.3f} ({rate['low']:.3f} to {rate['high']:.3f})"
    return ", ".join([f"{figure}: {result['gate']}", *(f"`{code}`" for code in codes(result))])


def codes(result: JsonObject) -> list[str]:
    return [note["code"] for note in result["notes"]]


def as_expected(case: Case, folder: Path, replies: Path) -> bool:
    """Prints the case's row."""
    results = []
    with recorded(case.label, case.start, replies) as recording:
        for own, theirs in VARIANTS:
            with replaying(recording, logprobs=own) as url:
                results.append(measure(folder, url, case, reference_logprobs=theirs))
    tokens = max(r["spend"]["input_tokens"] + r["spend"]["output_tokens"] for r in results)
    print(f"| {case.label} | {' | '.join(map(cell, results))} | {tokens:,} |", flush=True)
    if tokens >= MOST_TOKENS:
        return False
    if case.findings:
        pairs = zip(results, case.findings, strict=True)
        return all(result["gate"] == "fail" and code in codes(result) for result, code in pairs)
    return case.findings is None or all(result["gate"] == "pass" for result in results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--replies", type=Path, help="keep the servers' replies here, and reuse them"
    )
    parser.add_argument("--only", action="append", help="only deployments whose label starts so")
    options = parser.parse_args()
    cases = [case for case in CASES if case.label.startswith(tuple(options.only or [""]))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        replies = options.replies or folder / "replies"
        save_references(folder, replies)
        size = (folder / "True.json").stat().st_size
        print(f"Reference: F16 on Ollama, {SLOTS} in flight, saved in {size:,} bytes.\n")
        print(
            "| Deployment | Distance | Forks, endpoint stripped | Forks, both stripped | Tokens |"
        )
        print("|---|---|---|---|---|")
        unexpected = [case.label for case in cases if not as_expected(case, folder, replies)]
    print(f"\nNot as expected: {'; '.join(unexpected)}" if unexpected else "\nAll as expected.")
    return 1 if unexpected else 0


if __name__ == "__main__":
    run_command(main)
