"""Requests with no answer key are scored by agreement with the reference.

The reference answers each request twice more than is scored, and those two replies are its key.
Every scored reply, the reference's as much as an endpoint's, is held to that same key. So given
the keys, a sound endpoint's outcomes are drawn just as the reference's are, and every test of
right and wrong answers holds as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

KEY_REPEATS = (-1, 0)  # scored repeats count from 1

# "none": empty, cut, leaking tool markup, or with JSON that does not parse.
Form = Literal["calls", "json", "answer", "words", "none"]
Depth = Literal["values", "unworded", "kind", "nothing"]


@dataclass(frozen=True)
class Gist:
    """What a reply comes to, without its text."""

    form: Form
    values: str = ""  # a digest of its calls, its JSON or its marked answer
    unworded: str = ""  # the same, but for the wording of any free text among the values
    had_tools: bool = False
    checked_calls: int = 0  # those whose tool's schema could be applied
    fitting_calls: int = 0


def depth_of(keys: Sequence[Gist]) -> Depth:
    """How closely replies can be compared with these."""
    forms = {key.form for key in keys} - {"none"}
    if not forms:
        return "nothing"
    if forms == {"words"}:
        return "kind"
    # No reply would repeat a search query that the reference itself never words alike.
    is_reworded = len({key.unworded for key in keys}) < len({key.values for key in keys})
    return "unworded" if is_reworded else "values"


def agrees(gist: Gist, keys: Sequence[Gist]) -> bool:
    """With either key. But words beside a call are no key, or lost calls would raise the score."""
    depth = depth_of(keys)
    if depth == "kind":
        return gist.form in ("words", "answer")
    if depth == "unworded":
        return gist.unworded == keys[0].unworded
    return bool(gist.values) and any(gist.values == key.values for key in keys)


@dataclass(frozen=True)
class CallCounts:
    replies: int = 0  # to requests that offer tools
    calling: int = 0  # of those, the replies that call one
    calls: int = 0  # those whose schema could be applied
    fitting: int = 0


@dataclass(frozen=True)
class Agreement:
    """Beside an eval's score, on the tasks that this side was asked."""

    tasks: int
    in_kind: int  # the key is free text, so no more than the kind of reply was compared
    unworded: int  # the wording of free text inside calls or JSON was not compared
    without_key: int  # the reference gave no usable reply, so nothing agrees on either side
    own: CallCounts
    reference: CallCounts | None  # on the same tasks. None in the reference's own summary
