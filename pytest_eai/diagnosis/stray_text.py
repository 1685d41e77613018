"""Finds what has no place in any reply: broken characters, stray scripts, tokens, loops."""

import json
import re
from typing import NamedTuple

from pytest_eai.records.faults import NoteCode
from pytest_eai.records.reply import Reply
from pytest_eai.records.values import JsonObject

# Greek is left out: mathematics is full of it.
_SCRIPTS = {
    "Chinese or Japanese": "\u3040-\u30ff\u3400-\u9fff",
    "Korean": "\uac00-\ud7af",
    "Thai": "\u0e01-\u0e5b",
    "Cyrillic": "\u0400-\u04ff",
    "Arabic or Hebrew": "\u05d0-\u05ea\u0620-\u06ff",
    "Indic": "\u0900-\u0dff",
    "Armenian or Georgian": "\u0531-\u0587\u10a0-\u10ff",
}
_SCRIPT_PATTERNS = {name: re.compile(f"[{letters}]+") for name, letters in _SCRIPTS.items()}
OTHER_SCRIPTS = re.compile(f"[{''.join(_SCRIPTS.values())}]+")
_UNDECODED = re.compile(
    # A vocabulary's spelling of spaces and bytes, but not a bar of a small chart.
    "[\u0120\u010a]|(?<![\u2581-\u2588])\u2581(?!\u2581*[\u2582-\u2588])|<0x[0-9A-F]{2}>"
    # UTF-8 that was read as Latin-1, but not French before its closing quote.
    "|\u00c3[\u0080-\u00bf]|\u00e2[\u0080\u20ac]"
    "|[\u00e3-\u00f0](?!\u00a0\u00bb|\u00bb\u00a0)[\u0080-\u00bf]{2}"
    "|[\x00-\x08]"
)
_SPECIAL = re.compile(
    r"<[|\uff5c][\w\u2581 /.-]{2,40}[|\uff5c]>|</s>|<(?:eos|bos|pad|unk|sop|unused\d+)>"
    r"|<(?:start|end)_of_turn>|\[/?INST\]|\[gMASK\]|\[e~\[|</?think>"
)
_SECOND_TURN = re.compile(
    r"(?m)^(?:#+ )?(?:[Uu]ser|Human|[Aa]ssistant|USER|ASSISTANT)(?::|$)|(?<=\S)assistant\n\n"
)
_ROLES = ("user", "User", "USER", "Human", "ssistant", "ASSISTANT")
_AROUND = 20
_A_JUMBLE = 3  # scripts in one thought. A sound model may drift into one other
_MIN_TURNS = 6
_MIN_CHARS = 400  # a ruled line or a row of zeros is no loop
_PROBE_CHARS = 64


class Sighting(NamedTuple):
    """A fault in one reply."""

    code: NoteCode
    sign: str  # how it shows
    what: str  # it may quote the reply


def stray_text(reply: Reply, request: JsonObject) -> Sighting | None:
    """Finds the gravest stray text that the request does not hold too."""
    # A long prompt is costly to search, and few replies give cause to.
    return _stray(reply, "") and _stray(reply, json.dumps(request, ensure_ascii=False))


def _stray(reply: Reply, prompt: str) -> Sighting | None:
    """Reasoning may switch language and draft turns, so only its characters are read."""
    answer = "\n".join([reply.content, *(call.arguments for call in reply.tool_calls)])
    if not reply.markup and (found := _new(_SPECIAL, answer, prompt)):
        return Sighting("token-leak", "special-token", f"a special token is in the answer: {found}")
    if not (answer + reply.reasoning).isascii() or "<0x" in answer:
        # A limit may end a reply in the middle of a character.
        whole = f"{reply.reasoning}\n{answer}".rstrip("\ufffd\n" if reply.cut else "")
        if found := _new(re.compile("\ufffd"), whole, prompt):
            return Sighting(
                "garbled-output",
                "broken-characters",
                f"the text holds the replacement character U+FFFD: {found}",
            )
        if found := _new(_UNDECODED, whole, prompt):
            return Sighting("garbled-output", "undecoded", f"the text is not decoded: {found}")
        for name, pattern in _SCRIPT_PATTERNS.items():
            if (match := pattern.search(answer)) and not pattern.search(prompt):
                what = f"{name} letters turn up unasked: {_in_context(match)}"
                return Sighting("garbled-output", "stray-script", what)
        thought = (each for each in _SCRIPT_PATTERNS.values() if each.search(reply.reasoning))
        if len(unasked := [each for each in thought if not each.search(prompt)]) >= _A_JUMBLE:
            what = f"the reasoning jumbles many scripts: {_new(unasked[0], reply.reasoning, '')}"
            return Sighting("garbled-output", "stray-script", what)
    names_a_role = any(role in reply.content for role in _ROLES)  # far quicker than the pattern
    if names_a_role and (found := _new(_SECOND_TURN, reply.content, prompt)):
        return Sighting(
            "token-leak", "second-turn", f"the reply runs on into another turn: {found}"
        )
    return None


def _new(pattern: re.Pattern[str], text: str, prompt: str) -> str | None:
    return next((_in_context(m) for m in pattern.finditer(text) if m[0] not in prompt), None)


def _in_context(match: re.Match[str]) -> str:
    start = match.start()
    return repr(match.string[max(0, start - _AROUND) : start + 2 * _AROUND].strip())


def is_looping(text: str) -> bool:
    return bool(looping_phrase(text))


def looping_phrase(text: str) -> str:
    """Gives a phrase that comes again and again, at the end or before a model broke out."""
    if len(text) < _MIN_CHARS:
        return ""
    return next(filter(None, (_loop_up_to(text, len(text) * n // 4) for n in (4, 3, 2))), "")


def _loop_up_to(text: str, end: int) -> str:
    if end < _MIN_CHARS:
        return ""
    probe_start = end - _PROBE_CHARS
    earlier = text.rfind(text[probe_start:end], 0, end - 1)
    if earlier < 0:
        return ""
    period = probe_start - earlier
    start = end - max(_MIN_TURNS * period, _MIN_CHARS)
    repeats = start >= 0 and text[start : end - period] == text[start + period : end]
    return text[end - period : end] if repeats else ""
