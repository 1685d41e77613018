"""The scan and the gate on a real, weak model: granite-4.0-350m on Ollama and llama.cpp.

    python -m benchmarks.small_model [scan] [same] [low] [accuracy] [routes] [--keep FOLDER]

scan      the scan, on F16 against itself and with no reference
same      the gate, on F16 against itself
low       the gate, on 4-bit weights against F16
accuracy  the gate's paired sample alone, on the 4-bit weights
routes    the scan's probes of constraints and limits on each server's routes, with no reference

It needs both servers on PATH, and exits 1 if the gate's results are not as expected.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from pathlib import Path

import yaml

from benchmarks.recorded_server import recorded, replaying
from local import granite
from local.plugin_run import endpoint, run_plugin
from local.process import run_command
from local.suite import write_suite
from pytest_eai.records.endpoint import ROUTES
from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan.verdict import judge_scan
from pytest_eai.store.store import Store

PARTS = ("scan", "same", "low", "accuracy", "routes")
PRECISIONS = {"reference": "F16", "same": "F16", "low": "Q4_0"}
SERVERS = ("ollama", "llama.cpp")
SLOTS = 4
# A whole scan of one route takes a CPU over an hour.
ON_EACH_ROUTE = "tool-choice or response-format or low-output-limit"
# Ollama's own fault, whatever the model: it ignores `tool_choice`.
ACCEPTED = [f"structured-output/choice-{each}" for each in ("named", "none", "required")]
SETTINGS = {"concurrency": SLOTS, "stall_timeout": 1800}
PROFILE = {
    "temperature": 0.3,
    "reasoning_effort": None,
    "takes_images": False,  # Ollama would drop them with no error, which fails a scan
    "max_output_tokens": 256,
    "context_window": granite.WINDOW,
}


def measure(folder: Path, entries: dict[str, JsonObject], *options: str) -> JsonObject:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "profile.yaml").write_text(yaml.safe_dump(PROFILE), "utf-8")
    model: JsonObject = {"profile": "profile.yaml", "suite": write_suite(folder, repeats=10).name}
    model |= {"reference": entries.pop("reference")} if "reference" in entries else {}
    config = {"models": {granite.MODEL: model | {"endpoints": entries}}}
    (folder / "endpoints.yaml").write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")
    run_plugin(folder, "--eai-json=report.json", *options, model=granite.MODEL)
    return dict(json.loads((folder / "report.json").read_bytes()))


def compared(folder: Path, name: str, check: str) -> JsonObject:
    """Runs a check beside the reference, whose replies are recorded once for all comparisons."""
    with ExitStack() as stack:
        entries, sides = {}, ("reference", name)
        urls = {
            precision: stack.enter_context(granite.on_ollama(precision, SLOTS * shared_by))
            for precision, shared_by in Counter(map(PRECISIONS.__getitem__, sides)).items()
        }
        for side in sides:
            precision = PRECISIONS[side]
            start = partial(nullcontext, (urls[precision], f"{granite.MODEL}:{precision}"))
            recording = stack.enter_context(recorded(side, start, folder / "replies"))
            url = stack.enter_context(replaying(recording))
            entries[side] = endpoint(url, granite.MODEL, **SETTINGS, accept=ACCEPTED)
        # With one seed, drift and accuracy ask what has been recorded.
        return measure(folder / f"{check}-{name}", entries, f"--eai-{check}", "--eai-seed=1")


def scan(folder: Path) -> tuple[str, str]:
    """Gives the scan's gate, and what the same replies give with no reference."""
    report = compared(folder, "same", "scan")
    with closing(Store(folder / "scan-same" / ".eai", create=False)) as store:
        alone = judge_scan(store.load(report["run"]).endpoints[0], None)
    print(f"With no reference: {alone.gate}. {alone.reason or ''}")
    return report["endpoints"][0]["gate"], alone.gate


def gate(folder: Path, name: str) -> str:
    return str(compared(folder, name, "gate")["endpoints"][0]["gate"])


def routes(folder: Path, server: str, apis: Iterable[str], probes: str) -> None:
    if server == "ollama":
        running, model = granite.on_ollama("Q8_0", SLOTS), f"{granite.MODEL}:Q8_0"
    else:
        running, model = granite.on_llama_cpp(SLOTS), granite.MODEL
    with running as url:
        for api in apis:
            entries = {api: endpoint(url, model, api=api, **SETTINGS)}
            measure(folder / f"scan-{server}-{api}", entries, "--eai-scan", "-k", probes, "-v")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []], help="default: all")
    parser.add_argument("--keep", type=Path, help="keep replies and reports here, and reuse those")
    parser.add_argument("--server", action="append", choices=SERVERS, help="of `routes`")
    parser.add_argument("--api", action="append", choices=ROUTES, help="of `routes`")
    parser.add_argument("-k", default=ON_EACH_ROUTE, help="the probes of `routes`, as for pytest")
    options = parser.parse_args()
    parts = options.parts or PARTS
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        is_as_expected = "scan" not in parts or scan(folder) == ("pass", "pass")
        is_as_expected &= "same" not in parts or gate(folder, "same") == "pass"
        is_as_expected &= "low" not in parts or gate(folder, "low") == "fail"
        if "accuracy" in parts:
            compared(folder, "low", "quick")
        for server in (options.server or SERVERS) if "routes" in parts else ():
            routes(folder, server, options.api or ROUTES, options.k)
    return 0 if is_as_expected else 1


if __name__ == "__main__":
    run_command(main)
