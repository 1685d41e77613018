"""A model on llama.cpp's server: SmolLM2, unless another is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from local.ollama import MODEL
from local.process import find_program, free_port, run_program, serving

TEMPLATE = Path(__file__).with_name("chat.jinja")  # renders what Ollama's template does
HOW_TO_INSTALL = (
    "Keep llama.cpp out of Ollama's environment, where their libraries clash:\n"
    "  micromamba create -y -p ~/llama-env -c conda-forge 'llama.cpp=9222=cpu*'\n"
    "  export PATH=$PATH:~/llama-env/bin"
)


def find_llama_server() -> str:
    return find_program("llama-server", HOW_TO_INSTALL)


def quantize(f16: Path, precision: str, folder: Path) -> Path:
    """For the precisions that Ollama cannot make."""
    target = folder / f"{precision}.gguf"
    program = find_program("llama-quantize", HOW_TO_INSTALL)
    run_program([program, str(f16), str(target), precision, "1"])
    return target


@contextmanager
def running_llama_cpp(
    weights: Path,
    *options: str,
    slots: int = 1,
    context: int = 4096,
    model: str = MODEL,
    template: Path | None = TEMPLATE,
) -> Iterator[str]:
    """Yields the base URL. `context` is each slot's. With no `template`, the weights' is used."""
    port = free_port()
    command = [
        find_llama_server(),
        *("--model", str(weights), "--alias", model),
        *(("--chat-template-file", str(template)) if template else ()),
        *("--host", "127.0.0.1", "--port", str(port), "--offline", "--threads", "1"),
        *("--parallel", str(slots), "--ctx-size", str(slots * context)),
        *options,
    ]
    with serving(command, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"
