"""Quotes an example: its request, and its reply beside the reference's with what differs marked."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher, ndiff
from functools import lru_cache
from itertools import pairwise
from os.path import commonprefix
from typing import Literal, NamedTuple

from rich.text import Text

from pytest_eai.records.drift import Fork
from pytest_eai.records.examples import CONTINUED, Example
from pytest_eai.records.values import as_text
from pytest_eai.report.screen import GUTTER, WIDTH, Column, Screen

WITHHELD = "Its task is confidential, so no text is shown."
REPLAY = "Replay the run up to this turn"
_WORDS = re.compile(r" ?\w+|\s+|[^\w\s]")  # spaces on their own would slow the matching tenfold
_PARTS = re.compile(rf"\n(?!{CONTINUED})")
_LEAST_MATCH = 4  # characters. Less than that between two differences is chance, and looks restless

# What stays in view around the first difference, and at the end: so many lines, and characters.
_BEFORE, _AFTER = (2, 160), (4, 280)
_WORTH_FOLDING = 3, 160


class Span(NamedTuple):
    text: str
    look: Literal["same", "differs", "aside"]


class Part(NamedTuple):
    spans: list[Span]
    folded: str = ""  # what stands in its place, if it is out of view


def facts(example: Example) -> dict[str, str]:
    known = {
        "attempt": example.attempt,
        "outcome": example.outcome,
        "the reference": example.reference_outcome,
        "request id": example.request_id or ("none came" if example.reply else ""),
    }
    return {name: value for name, value in known.items() if value}


def request_text(example: Example) -> str:
    """Writes the messages as a person reads them, then the tools and the settings as JSON."""
    request = dict(example.request)
    parts = [_message(each) for each in request.pop("messages", ())]
    parts += [f"tool: {as_text(each)}" for each in request.pop("tools", None) or ()]
    parts += [f"settings: {as_text(request)}"] if request else []
    return "\n".join(part.replace("\n", f"\n{CONTINUED}") for part in parts)


def _message(message: object) -> str:
    if not isinstance(message, dict):  # it stands for those that were left out
        return as_text(message)
    said = filter(None, (message.get("content"), message.get("tool_calls")))
    return f"{message.get('role')}: {' '.join(map(as_text, said))}"


def side_by_side(
    names: tuple[str, str], reply: str, other: str, *, color: bool, whole: bool
) -> str:
    """Draws two replies in a terminal. Without colour, what differs is in [[double brackets]]."""
    screen = Screen(color=color)

    def shown(span: Span, tone: str) -> Text:
        if span.look == "differs":
            return screen.lines(span.text if color else f"[[{span.text}]]", f"underline {tone}")
        return screen.lines(span.text, "dim" if span.look == "aside" else "")

    sides = zip(names, compared(reply, other), ("red", "green"), strict=True)
    screen.table(
        [
            Column(
                screen.text(name, "bold"),
                [Text().join(shown(span, tone) for span in _in_view(parts, whole=whole))],
                widest=(WIDTH - GUTTER) // 2,
            )
            for name, parts, tone in sides
        ]
    )
    return str(screen)


@lru_cache(maxsize=1024)  # a page that is too large is rendered again
def compared(reply: str, other: str | None) -> tuple[list[Part], list[Part]]:
    """Marks the words in which two replies differ, and folds what is far from the first of them.
    Reasoning is set aside: it never agrees."""
    (thought, ours), (other_thought, theirs) = _without_reasoning(reply), _without_reasoning(other)
    if other is None:
        return thought + _folded([Span(ours, "same")], 0), []
    first = len(commonprefix([ours, theirs])) * (ours != theirs)  # noqa: RUF071 (no paths)
    left, right = _marked(ours, theirs)
    return thought + _folded(left, first), other_thought + _folded(right, first)


def forked(fork: Fork) -> list[list[Part]]:
    return [
        _folded([Span(fork.shared, "same"), Span(text, "differs")], len(fork.shared))
        for text in (fork.endpoint, fork.reference)
    ]


def _marked(ours: str, theirs: str) -> tuple[list[Span], list[Span]]:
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
        _spans(left, [(block.a, block.size) for block in kept]),
        _spans(right, [(block.b, block.size) for block in kept]),
    )


def by_line(reply: str, other: str) -> str:
    """Writes a reply as a diff from `other`, for where words cannot be marked."""
    sides = compared(_without_reasoning(reply)[1], _without_reasoning(other)[1])
    ours, theirs = ("".join(s.text for s in _in_view(parts)).split("\n") for parts in sides)
    return "\n".join(line for line in ndiff(theirs, ours) if not line.startswith("?"))


def _in_view(parts: list[Part], *, whole: bool = False) -> Iterator[Span]:
    for spans, folded in parts:
        ending = "\n" * "".join(span.text for span in spans).endswith("\n")
        yield from [Span(f"[{folded}]{ending}", "aside")] if folded and not whole else spans


def _without_reasoning(reply: str | None) -> tuple[list[Part], str]:
    first, *rest = _PARTS.split(reply or "", maxsplit=1)
    if first.startswith("reasoning: ") and rest:
        return [Part([Span(f"{first}\n", "aside")], "reasoning" * _is_long(first))], rest[0]
    return [], reply or ""


def _is_long(text: str) -> bool:
    lines, characters = _WORTH_FOLDING
    return text.count("\n") > lines or len(text) > characters


def _folded(spans: list[Span], first: int) -> list[Part]:
    """Leaves in view what is around the character `first`, and the end."""
    text = "".join(span.text for span in spans)
    start, end = first - _reach(text[:first][::-1], *_BEFORE), first + _reach(text[first:], *_AFTER)
    last = max(end, len(text) - _reach(text[::-1], *_BEFORE))
    end += end < last and text[end].isspace()
    parts = []
    for n, (low, high) in enumerate(pairwise((0, start, end, last, len(text)))):
        own = list(_between(spans, low, high))
        folded = f"{high - low:,} {'more' if n else 'earlier'} characters"
        if n and any(span.look == "differs" for span in own):
            folded += ", with more differences"
        parts += [Part(own, folded * (n % 2 == 0 and _is_long(text[low:high])))] * bool(own)
    return parts


def _reach(text: str, lines: int, characters: int) -> int:
    """Counts the characters in so many more lines, or else up to the end of a word."""
    near = "\n".join(text.split("\n", lines + 1)[: lines + 1])
    if len(near) <= characters:
        return len(near)
    return space if (space := near.rfind(" ", characters // 2, characters)) > 0 else characters


def _between(spans: list[Span], low: int, high: int) -> Iterator[Span]:
    for span in spans:
        if text := span.text[max(0, low) : max(0, high)]:
            yield Span(text, span.look)
        low, high = low - len(span.text), high - len(span.text)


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
