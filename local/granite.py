"""granite-4.0-350m, a small real model that calls tools, on Ollama and on llama.cpp."""

import json
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
import numpy as np
from filelock import FileLock
from huggingface_hub import snapshot_download
from platformdirs import user_cache_path

from local.llama_cpp import quantize, running_llama_cpp
from local.ollama import running_ollama

REPOSITORY = "ibm-granite/granite-4.0-350m"
MODEL = "granite"
WINDOW = 2048  # a CPU would take minutes for each longer prompt
WEIGHTS = user_cache_path("pytest-eai") / "granite-4.0-350m-f16.gguf"
TEMPLATE = Path(__file__).with_name("granite.gotmpl")  # renders what the maker's template does
_TENSORS = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "shared_mlp.output_linear": "ffn_down",
}


@contextmanager
def on_ollama(precision: str = "F16", slots: int = 1) -> Iterator[str]:
    """Yields the base URL. The model's name there ends in the precision, after a colon."""
    server = running_ollama(slots=slots, flash_attention=False)  # on a CPU that is faster
    with server as ollama, TemporaryDirectory() as folder:
        own = weights() if precision == "F16" else quantize(weights(), precision, Path(folder))
        ollama.deploy(f"{MODEL}:{precision}", own, template=TEMPLATE, num_ctx=WINDOW)
        yield ollama.base_url


@contextmanager
def on_llama_cpp(slots: int = 1) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        own = quantize(weights(), "Q8_0", Path(folder))
        server = running_llama_cpp(own, slots=slots, model=MODEL, template=None, context=WINDOW)
        with server as base_url:
            yield base_url


def weights() -> Path:
    """Made from the maker's safetensors, which Ollama 0.24 cannot import."""
    WEIGHTS.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(WEIGHTS.with_suffix(".lock")):
        if not WEIGHTS.exists():
            print(f"Preparing {REPOSITORY} as {WEIGHTS}", file=sys.stderr)
            files = ["*.json", "*.jinja", "merges.txt", "model.safetensors"]
            partial = WEIGHTS.with_suffix(".partial")
            _convert(Path(snapshot_download(REPOSITORY, allow_patterns=files)), partial)
            partial.replace(WEIGHTS)
    return WEIGHTS


def _convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "granite")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    _add_tokenizer(writer, folder)
    for name, values in _renamed(_read_bfloat16(folder / "model.safetensors"), config):
        kind = gguf.GGMLQuantizationType["F16" if values.ndim == 2 else "F32"]
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {id: (text, gguf.TokenType.NORMAL) for text, id in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx")  # llama.cpp's name for this way of splitting text
    writer.add_token_list([tokens[id][0] for id in sorted(tokens)])
    writer.add_token_types([tokens[id][1] for id in sorted(tokens)])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _read_bfloat16(path: Path) -> dict[str, Any]:
    """numpy has no such type, and the safetensors package reads it only into torch."""
    data = path.read_bytes()
    (size,) = struct.unpack_from("<Q", data)
    entries = json.loads(data[8 : 8 + size])
    entries.pop("__metadata__", None)
    tensors = {}
    for name, entry in entries.items():
        start, end = (8 + size + offset for offset in entry["data_offsets"])
        widened = np.frombuffer(data[start:end], "<u2").astype("<u4") << 16
        short = name.removeprefix("model.").removesuffix(".weight")
        tensors[short] = widened.view("<f4").reshape(entry["shape"])
    return tensors


def _renamed(tensors: dict[str, Any], config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "token_embd", tensors["embed_tokens"]
    yield "output_norm", tensors["norm"]
    for layer in range(config["num_hidden_layers"]):
        for theirs, ours in _TENSORS.items():
            yield f"blk.{layer}.{ours}", tensors[f"layers.{layer}.{theirs}"]
        gate, up = np.split(tensors[f"layers.{layer}.shared_mlp.input_linear"], 2)
        yield f"blk.{layer}.ffn_gate", gate
        yield f"blk.{layer}.ffn_up", up
        for part, heads in (("q", "num_attention_heads"), ("k", "num_key_value_heads")):
            # llama.cpp rotates neighbouring rows together, where transformers pairs the halves.
            rows = tensors[f"layers.{layer}.self_attn.{part}_proj"]
            paired = rows.reshape(config[heads], 2, -1, rows.shape[1]).swapaxes(1, 2)
            yield f"blk.{layer}.attn_{part}", paired.reshape(rows.shape)
