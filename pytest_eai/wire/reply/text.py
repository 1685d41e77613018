"""What a reply's assembled text holds besides its answer."""

import re
from collections.abc import Callable, Iterable

_OPENING = re.compile(r"\s*<(think|thinking|reasoning)>")
_CLOSING = re.compile(r"</(think|thinking|reasoning)>")

_BAR = "[|\uff5c]"
_MARKER = re.compile(
    "|".join(
        [
            r"<\|(?:channel|message|start|call|constrain)\|>",
            r"to=functions\.",
            "assistantfinal",
            "assistantcommentary",
            rf"</?\s?{_BAR}{{0,2}}\s?DSML\s?{_BAR}",
            rf"{_BAR}DSML{_BAR}",
            rf"<\s?{_BAR}\s?tool[\u2581_ ](?:calls?|sep)[\u2581_ a-z]{{0,24}}{_BAR}\s?>",
            "</?tool_call>",
            "</?arg_(?:key|value)>",
            "<function=",
            r"\[TOOL_CALLS\]",
        ]
    )
)


def well_formed(text: str) -> str:
    """Join surrogates that were split over deltas, and replace lone ones: UTF-8 has none."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def split_reasoning(content: str, *, came_apart: bool) -> tuple[str, str]:
    """The reasoning at the head of `content`, and the answer after it."""
    blocks: list[str] = []
    position = 0
    while opening := _OPENING.match(content, position):
        closing = f"</{opening[1]}>"
        end = content.find(closing, opening.end())
        if end < 0:
            return "".join(blocks) + content[opening.end() :], ""
        blocks.append(content[opening.end() : end])
        position = end + len(closing)
    if blocks:
        return "".join(blocks), content[position:].lstrip()
    # The chat template may have opened the tag, in the prompt.
    lone = None if came_apart else _CLOSING.search(content)
    if lone and f"<{lone[1]}>" not in content[: lone.start()]:
        return content[: lone.start()], content[lone.end() :].lstrip()
    return "", content


def leaked_marker(texts: Iterable[str], in_prompt: Callable[[str], bool]) -> str | None:
    """The first tool-call marker in `texts` that the prompt does not contain."""
    markers = dict.fromkeys(marker for text in texts for marker in _MARKER.findall(text))
    return next((marker for marker in markers if not in_prompt(marker)), None)
