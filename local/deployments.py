"""Three deployments of the model, each on an Ollama of its own, as entries of endpoints.yaml."""

from collections.abc import Iterator
from contextlib import contextmanager

from local.ollama import REPOSITORY, running_ollama
from local.plugin_run import endpoint
from pytest_eai.records.values import JsonObject


@contextmanager
def reference() -> Iterator[JsonObject]:
    with running_ollama() as ollama:
        setup = {
            "framework": f"Ollama {ollama.version}",
            "weights": REPOSITORY,
            "precision": "Q8_0",
        }
        yield endpoint(ollama.base_url, ollama.deploy("reference"), setup=setup)


@contextmanager
def sound() -> Iterator[JsonObject]:
    with running_ollama() as ollama:
        yield endpoint(ollama.base_url, ollama.deploy("sound", num_ctx=2048, num_batch=128))


@contextmanager
def degraded() -> Iterator[JsonObject]:
    note = "Broken on purpose: 4-bit weights, a context of 256 tokens and a repeat penalty of 1.3."
    with running_ollama() as ollama:
        model = ollama.deploy("degraded", "q4_K_M", num_ctx=256, repeat_penalty=1.3)
        yield endpoint(ollama.base_url, model, gate=False, note=note)
