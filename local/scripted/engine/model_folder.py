"""A model with no weights: a tokenizer with the family's markers, its template and a config."""

# mypy: disable-error-code="import-not-found"

import base64
import json
import os
import tempfile
from importlib.metadata import distribution
from pathlib import Path

from openai_harmony import load_harmony_encoding
from tokenizers import Tokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter

from local.scripted.families import Family

_ORDINARY_TOKENS, _ALL_TOKENS, _VOCABULARY = 199_998, 200_019, 201_088


def template_path(name: str) -> Path:
    return Path(str(distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")))


def write_model(folder: Path, family: Family, vocabulary: Path) -> None:
    if not vocabulary.exists():
        _save_vocabulary(vocabulary)
    tokenizer = Tokenizer.from_file(str(vocabulary))
    tokenizer.add_special_tokens([*family.ends, *family.special.split()])
    tokenizer.add_tokens(family.markers.split())
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    if family.template:
        (folder / "chat_template.jinja").write_bytes(template_path(family.template).read_bytes())
    ends = {"eos_token_id": [tokenizer.token_to_id(end) for end in family.ends]}
    files = {
        "tokenizer_config": {"tokenizer_class": "TokenizersBackend", "eos_token": family.ends[0]},
        "generation_config": ends,
        "config": {
            **ends,  # or the architecture's own default, which here is "#", would end a reply
            "model_type": family.architecture[0],
            "architectures": [family.architecture[1]],
            "vocab_size": _VOCABULARY,
            "max_position_embeddings": family.window,
        },
    }
    for stem, content in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(content), encoding="utf-8")


def _save_vocabulary(path: Path) -> None:
    """gpt-oss's, which the harmony package embeds, as a Hugging Face tokenizer."""
    encoding = load_harmony_encoding("HarmonyGptOss")
    pieces = [bytes(encoding._inner.decode_bytes([token])) for token in range(_ALL_TOKENS)]
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        ranks, saved = Path(folder, "ranks.tiktoken"), Path(folder, path.name)
        ordinary = enumerate(pieces[:_ORDINARY_TOKENS])
        ranks.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(p), n) for n, p in ordinary))
        tokenizer = TikTokenConverter(str(ranks), extra_special_tokens=[]).converted()
        tokenizer.add_special_tokens([piece.decode() for piece in pieces[_ORDINARY_TOKENS:]])
        tokenizer.save(str(saved), pretty=False)
        os.replace(saved, path)
