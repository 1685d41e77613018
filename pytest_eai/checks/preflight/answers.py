"""A sound model's answers to preflight's prompts, for the simulator."""

import re
from collections.abc import Sequence

from pytest_eai.checks.preflight import prompts
from pytest_eai.kinds.base import Rehearsal
from pytest_eai.records.values import JsonObject


def rehearse_probe(messages: Sequence[JsonObject], tools: Sequence[JsonObject]) -> Rehearsal | None:
    """Worked out from the messages given, so a truncated prompt has lost its fact."""
    text = next((m.get("content") for m in reversed(messages) if m["role"] == "user"), None)
    if not isinstance(text, str):
        return None
    if text.endswith(prompts.RECALL_QUESTION):
        fact = re.search(rf"{prompts.FACT}(\d+)", text)
        return Rehearsal(fact[1] if fact else "The text gives no code.")
    if text == prompts.COUNT:
        return Rehearsal(", ".join(map(str, range(1, prompts.LAST_NUMBER + 1))))
    if answer := prompts.PROBLEMS.get(text.removesuffix(prompts.ANSWER_ONLY)):
        return Rehearsal(answer)
    for prompt in prompts.TOOL_PROMPTS:
        if text == prompt.text and tools:
            if messages[-1]["role"] == "tool":
                return Rehearsal(str(messages[-1].get("content")))
            return Rehearsal(
                calls=tuple((prompt.tool.name, arguments) for arguments in prompt.calls)
            )
    return None
