"""How a report quotes its examples, and how many it has room for."""

import json
from collections.abc import Callable

from pytest_eai.records.examples import CONTINUED, Example

MOST_EXAMPLES = 3  # of one finding
WITHHELD = "Its task is confidential, so no text is shown."


def fitted(render: Callable[[int], str], most_bytes: int) -> str:
    """The report with as many examples of each finding as fit. Their ids are always there."""
    for examples in range(MOST_EXAMPLES, 0, -1):
        if len((text := render(examples)).encode()) <= most_bytes:
            return text
    return render(0)


def facts(example: Example) -> dict[str, str]:
    known = {
        "attempt": example.attempt,
        "outcome": example.outcome,
        "the reference": example.reference_outcome,
        "request id": example.request_id or ("none came" if example.reply else ""),
    }
    return {name: value for name, value in known.items() if value}


def request_text(example: Example) -> str:
    """The messages as a person reads them, then the tools and the settings as JSON."""
    request = dict(example.request)
    parts = [_message(each) for each in request.pop("messages", ())]
    parts += [f"tool: {_as_text(each)}" for each in request.pop("tools", None) or ()]
    parts += [f"settings: {_as_text(request)}"] if request else []
    return "\n".join(part.replace("\n", f"\n{CONTINUED}") for part in parts)


def _message(message: object) -> str:
    if not isinstance(message, dict):  # it stands for those that were left out
        return _as_text(message)
    said = filter(None, (message.get("content"), message.get("tool_calls")))
    return f"{message.get('role')}: {' '.join(map(_as_text, said))}"


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
