"""SmolLM2 on a private Ollama server."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from huggingface_hub import snapshot_download
from platformdirs import user_cache_path

from local.process import find_program, free_port, run_program, serving

REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODEL = "smollm2"
HOME = user_cache_path("pytest-eai") / "ollama"
TEMPLATE = Path(__file__).with_name("chat.gotmpl")
HOW_TO_INSTALL = (
    "Get it from https://ollama.com/download, or run\n"
    "  micromamba create -y -p ~/ollama-env -c conda-forge 'ollama=0.24.0=cpu*'\n"
    "  export PATH=~/ollama-env/bin:$PATH"
)


@dataclass(frozen=True)
class Ollama:
    program: str
    env: dict[str, str]

    @property
    def base_url(self) -> str:
        return f"http://{self.env['OLLAMA_HOST']}/v1"

    @property
    def version(self) -> str:
        return self._run("--version").split()[-1]

    def deploy(
        self,
        name: str,
        weights: str | Path = "q8_0",
        *,
        tools: bool = True,
        template: Path = TEMPLATE,
        **parameters: float | None,
    ) -> str:
        """Serve a precision of the model, or a GGUF file, under a name, which is returned.

        A parameter set to None keeps Ollama's default. Deployments of the same weights would
        share a runner, so give each a server of its own.
        """
        # One thread: on busy cores, two write several times slower.
        chosen = {"num_ctx": 4096, "num_thread": 1, "repeat_penalty": 1.0} | parameters
        lines = [
            f"FROM {weights if isinstance(weights, Path) else self._weights(weights)}",
            "PARAMETER stop <|im_end|>",
            *(f"PARAMETER {key} {value}" for key, value in chosen.items() if value is not None),
        ]
        if tools:  # the template that comes with the weights has no place for them
            lines.append(f'TEMPLATE """{template.read_text(encoding="utf-8")}"""')
        self._create(name, "\n".join(lines))
        return name

    def gguf(self, precision: str) -> Path:
        return self._blob(self._weights(precision))

    def _weights(self, precision: str) -> str:
        """The name of the bare model at this precision, which is made on first use."""
        name = f"{MODEL}:{precision}"
        with FileLock(HOME / f"{precision}.lock"):
            if name in self._run("list").split():
                return name
            print(f"Preparing {REPOSITORY} at {precision} in {HOME}", file=sys.stderr)
            if precision == "f16":
                self._import(name)
            else:
                self._create(name, f"FROM {self.gguf('f16')}", "--quantize", precision)
        return name

    def _import(self, name: str) -> None:
        imported = f"{MODEL}:imported"
        with tempfile.TemporaryDirectory(dir=HOME) as folder:
            # Ollama does not follow the links that a Hugging Face cache is made of.
            files = ["*.json", "merges.txt", "model.safetensors"]
            snapshot_download(REPOSITORY, allow_patterns=files, local_dir=folder)
            self._create(imported, f"FROM {folder}")
            # It also picks the wrong pre-tokenizer, which doubles the spaces in tool calls.
            fixed = Path(folder, "f16.gguf")
            editor = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", "--force"]
            source = self._blob(imported)
            run_program([*editor, "--pre-tokenizer", "smollm", str(source), str(fixed)])
            self._create(name, f"FROM {fixed}")
        self._run("rm", imported)

    def _blob(self, name: str) -> Path:
        modelfile = self._run("show", name, "--modelfile")
        return Path(re.findall(r"^FROM (.+)$", modelfile, re.MULTILINE)[0])

    def _create(self, name: str, modelfile: str, *options: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "Modelfile")
            path.write_text(modelfile, encoding="utf-8")
            self._run("create", name, "--file", str(path), *options)

    def _run(self, *arguments: str) -> str:
        return run_program([self.program, *arguments], self.env)


def find_ollama() -> str:
    return find_program("ollama", HOW_TO_INSTALL)


@contextmanager
def running_ollama(
    *, slots: int = 1, kv_cache: str = "f16", flash_attention: bool = True
) -> Iterator[Ollama]:
    """A server that shares no port, model or setting with the user's own Ollama."""
    program = find_ollama()
    HOME.mkdir(parents=True, exist_ok=True)
    host = f"127.0.0.1:{free_port()}"
    env = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")} | {
        "HOME": str(HOME),
        "OLLAMA_FLASH_ATTENTION": str(int(flash_attention)),
        "OLLAMA_HOST": host,
        "OLLAMA_KEEP_ALIVE": "-1",
        "OLLAMA_KV_CACHE_TYPE": kv_cache,
        "OLLAMA_MODELS": str(HOME / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NOPRUNE": "1",  # another server may be half-way through an import
        "OLLAMA_NUM_PARALLEL": str(slots),
    }
    with serving([program, "serve"], f"http://{host}/api/version", env):
        yield Ollama(program, env)
