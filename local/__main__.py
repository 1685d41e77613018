"""`python -m local [pytest options]`: measure three real deployments of SmolLM2 on Ollama."""

import sys
from contextlib import ExitStack
from pathlib import Path

from local.ollama import REPOSITORY, running_ollama
from local.plugin_run import endpoint, run_plugin, write_config
from local.process import run_command
from local.suite import write_suite

FOLDER = Path(".eai/local")
REPEATS = 5


def main() -> int:
    with ExitStack() as servers:
        first, second, third = (servers.enter_context(running_ollama()) for _ in range(3))
        setup = {"framework": f"Ollama {first.version}", "weights": REPOSITORY, "precision": "Q8_0"}
        reference = endpoint(first.base_url, first.deploy("reference"), setup=setup)
        sound = second.deploy("sound", num_ctx=2048, num_batch=128)
        degraded = third.deploy("degraded", "q4_K_M", num_ctx=256, repeat_penalty=1.3)
        faults = "Broken on purpose: 4-bit weights, a context of 256 and a repeat penalty of 1.3."
        endpoints = {
            "sound": endpoint(second.base_url, sound),
            "degraded": endpoint(third.base_url, degraded, gate=False, note=faults),
        }
        FOLDER.mkdir(parents=True, exist_ok=True)
        write_config(FOLDER, reference, endpoints, write_suite(FOLDER, repeats=REPEATS))
        print(f"The set-up, reports and stored attempts are in {FOLDER}.", flush=True)
        reports = ("--eai-json=report.json", "--eai-html=report.html")
        status, _ = run_plugin(FOLDER, *reports, *sys.argv[1:])
    return status


if __name__ == "__main__":
    run_command(main)
