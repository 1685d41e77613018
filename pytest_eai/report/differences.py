"""Marks where two replies differ."""

import re
from difflib import SequenceMatcher, ndiff
from functools import lru_cache
from typing import Literal, NamedTuple

from pytest_eai.records.examples import CONTINUED

_WORDS = re.compile(r" ?\w+|\s+|[^\w\s]")  # spaces on their own would slow the matching tenfold
_PARTS = re.compile(rf"\n(?!{CONTINUED})")
_LEAST_MATCH = 4  # characters. Less than that between two differences is chance, and looks restless


class Span(NamedTuple):
    text: str
    look: Literal["same", "differs", "aside"]


@lru_cache(maxsize=1024)  # a page that is too large is rendered again
def marked(reply: str, other: str | None) -> tuple[list[Span], list[Span]]:
    """Both, word by word. Reasoning is set aside: two samples of it never agree."""
    (thought, ours), (other_thought, theirs) = _without_reasoning(reply), _without_reasoning(other)
    if other is None:
        return [*thought, Span(ours, "same")], []
    left, right = _WORDS.findall(ours), _WORDS.findall(theirs)
    blocks = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
    kept = [
        block
        for block in blocks
        if len(text := "".join(left[block.a : block.a + block.size])) >= _LEAST_MATCH
        or "\n" in text
        or 0 in (block.a, len(left) - block.a - block.size)
    ]
    return (
        thought + _spans(left, [(block.a, block.size) for block in kept]),
        other_thought + _spans(right, [(block.b, block.size) for block in kept]),
    )


def by_line(reply: str, other: str) -> str:
    """As a diff from `other`, for where words cannot be marked."""
    ours, theirs = (_without_reasoning(text)[1].split("\n") for text in (reply, other))
    return "\n".join(line for line in ndiff(theirs, ours) if not line.startswith("?"))


def _without_reasoning(reply: str | None) -> tuple[list[Span], str]:
    first, *rest = _PARTS.split(reply or "", maxsplit=1)
    if first.startswith("reasoning: ") and rest:
        return [Span(f"{first}\n", "aside")], rest[0]
    return [], reply or ""


def _spans(words: list[str], matches: list[tuple[int, int]]) -> list[Span]:
    spans, done = [], 0
    for start, size in [*matches, (len(words), 0)]:
        differing = "".join(words[done:start])
        if re.match(r" \S", differing):  # the space before a word is no part of the difference
            spans.append(Span(" ", "same"))
            differing = differing[1:]
        spans.append(Span(differing, "differs"))
        spans.append(Span("".join(words[start : start + size]), "same"))
        done = start + size
    return [span for span in spans if span.text]
