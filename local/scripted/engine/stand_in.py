"""What stands where the weights would: a prompt's tokens in, the reply's tokens out."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import httpx

from local.scripted.engine.grammar import Grammars
from local.scripted.engine.model_folder import template_path, write_model
from local.scripted.families import FAMILIES

SETTINGS = json.loads(os.environ["SCRIPTED_ENGINE"])
FAMILY = FAMILIES[SETTINGS["model"]]
TOKENS_PER_STEP: int = SETTINGS["tokens_per_step"]
STEP_SECONDS = 0.001  # lets the routes send each step, which the server would otherwise merge


def prepare(options: Sequence[str]) -> list[str]:
    """Writes the model's folder, and returns the server's options."""
    write_model(Path(SETTINGS["folder"]), FAMILY, Path(SETTINGS["vocabulary"]))
    template = SETTINGS["template"]
    return [*options, *(["--chat-template", str(template_path(template))] if template else [])]


def likeliest(token: int, count: int) -> tuple[list[int], list[float]]:
    """Made-up log-probabilities, the same for every prompt: the token, then rivals far behind."""
    rivals = [rival for rival in range(count + 1) if rival != token]
    return [token, *rivals][:count], [-0.01, *(-6.0 - rank for rank in range(count))][:count]


class StandIn:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._client = httpx.AsyncClient(trust_env=False, timeout=None)
        self.grammars = Grammars(tokenizer, FAMILY.ends)

    async def generate(
        self,
        prompt: Sequence[int],
        temperature: float,
        seed: int | None,
        grammar: Any,
        free_tokens: Callable[[list[int]], int],
    ) -> list[int]:
        """`free_tokens` says how many of a reply's tokens come before the grammar applies."""
        question = {"prompt": self._decode(prompt), "temperature": temperature, "seed": seed}
        response = await self._client.post(SETTINGS["url"], content=json.dumps(question))
        draft = response.raise_for_status().json()
        if grammar is None:
            return self._encode(draft["thought"] + draft["answers"][0])
        thought = self._encode(draft["thought"])
        heads: list[list[int]] = []
        wishes: list[str] = []
        for answer in draft["answers"]:
            reply = thought + self._encode(answer)
            free = free_tokens(reply)
            if free >= len(reply) and not wishes:
                return reply
            # The grammar may leave no room for the rest of the thought.
            for start in sorted({free, max(free, len(thought))}):
                heads.append(reply[:free])
                wishes.append(self._decode(reply[start:]))
        number, text = self.grammars.hold(grammar, wishes, draft["filler"])
        return heads[number] + self._encode(text)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def _decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(map(int, tokens)), skip_special_tokens=False))
