"""`python -m local.scripted`: serve scripted models with vLLM and SGLang until Ctrl-C."""

import argparse
import signal
from contextlib import ExitStack
from pathlib import Path

import yaml

from local.process import run_command
from local.scripted.families import FAMILIES
from local.scripted.install import SERVERS, version_of
from local.scripted.knowledge import BFCL_SAMPLE, tasks_of
from local.scripted.model import Draft, ScriptedModel
from local.scripted.servers import Drafter, Setup, running
from pytest_eai.records.values import JsonObject

FOLDER = Path(".eai/scripted")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m local.scripted",
        description=__doc__,
        epilog="Any other option goes to the server.",
        allow_abbrev=False,
    )
    parser.add_argument("--server", choices=SERVERS, help="default: both")
    parser.add_argument("--model", choices=FAMILIES, help="default: all")
    parser.add_argument("--port", type=int, help="of the first server; the others count up")
    parser.add_argument("--tool-parser", help="another than the model's own; '' for none")
    parser.add_argument("--reasoning-parser", help="likewise")
    parser.add_argument("--template", help="another model's, by its name in trl")
    parser.add_argument("--tokens-per-step", type=int, default=1, help="as with speculation")
    parser.add_argument("--show-prompts", action="store_true", help="print what the model sees")
    return parser


def _shown(model: ScriptedModel) -> Drafter:
    def draft(prompt: str, temperature: float, seed: int | None) -> Draft:
        made = model.draft(prompt, temperature, seed)
        print(f"--- prompt\n{prompt}\n--- reply\n{made.thought}{made.answers[0]}", flush=True)
        return made

    return draft


def main() -> int:
    chosen, options = _parser().parse_known_args()
    pairs = [
        (server, name)
        for name, family in FAMILIES.items()
        if chosen.model in (name, None)
        for server in ([chosen.server] if chosen.server else family.parsers)
        if chosen.model or server in family.parsers
    ]
    changes = (chosen.tool_parser, chosen.reasoning_parser, chosen.template, chosen.tokens_per_step)
    tasks = tasks_of("lite", BFCL_SAMPLE)
    models: JsonObject = {}
    with ExitStack() as servers:
        for number, (server, name) in enumerate(pairs):
            setup, model = Setup(server, name, *changes, tuple(options)), ScriptedModel(name, tasks)
            draft = _shown(model) if chosen.show_prompts else model.draft
            url = servers.enter_context(running(setup, draft, chosen.port and chosen.port + number))
            print(f"{version_of(server)} serves {name} at {url}", flush=True)
            entry = models.setdefault(name, {"suite": "lite", "endpoints": {}})
            entry["endpoints"][server] = {"base_url": url, "model": name}
        FOLDER.mkdir(parents=True, exist_ok=True)
        config = FOLDER / "endpoints.yaml"
        config.write_text(yaml.safe_dump({"models": models}, sort_keys=False), encoding="utf-8")
        print(f"They are listed in {config}. Ctrl-C stops them.", flush=True)
        signal.pause()
    return 0


if __name__ == "__main__":
    run_command(main)
