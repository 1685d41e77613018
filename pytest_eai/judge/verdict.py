"""Reads a judge's verdict. Where there is any doubt, there is none."""

import json
import re

_WORDS = {"correct": True, "incorrect": False}
_YES_NO = {"yes": True, "true": True, "no": False, "false": False}
_LABELS = ("verdict", "grade", "judgement", "judgment", "result")

_THINKING_START = re.compile(r"<(?:think|reasoning)>")
_THINKING_END = re.compile(r"</(?:think|reasoning)>")
_FENCE = re.compile(r"```[a-zA-Z]*")
_DECORATION = re.compile(r"[*_`#\"']")
_VERDICT_LINE = re.compile(
    rf"(?:(?:the |final )?(?:{'|'.join(_LABELS)}|response|answer)(?: ?:| is) ?)?"
    r"(?P<word>(?:in)?correct)[.!]?|correct ?: ?(?P<yes_no>yes|no)\.?",
    re.IGNORECASE,
)
_OPENING_WORD = re.compile(r"((?:IN)?CORRECT)(?:[.,]| [-\u2013\u2014]) ")
_CAPITAL_WORD = re.compile(r"\b(?:IN)?CORRECT\b")
_NEGATION = re.compile(r"(?:\bnot|n't) correct\b", re.IGNORECASE)
_DECLINING = re.compile(
    r"(?:I(?:['\u2019]m| am) sorry|Sorry)?[,.]? ?(?:but )?"
    r"I(?: can['\u2019]t| cannot| won['\u2019]t|(?:['\u2019]m| am) (?:not able|unable) to) "
    r"(?:help|assist|comply)\b.{0,300}",
    re.DOTALL,
)


def declines(reply: str) -> bool:
    """The judge says in its own words that it will not take the question."""
    return _DECLINING.fullmatch(reply.strip()) is not None


def read_verdict(reply: str, response: str) -> bool | None:
    """What the judge's `reply` says of `response`."""
    reply = reply.strip()
    if _imitates_a_judge(response):
        # The judge may be quoting it, so only a reply that is all verdict can be trusted.
        thought = _THINKING_START.match(reply)
        return _bare_verdict(_THINKING_END.split(reply)[-1] if thought else reply)
    if (verdict := _bare_verdict(reply)) is not None:
        return verdict
    answer = _THINKING_END.split(reply)[-1]
    if _THINKING_START.search(answer):
        return None
    verdict = _bare_verdict(answer)
    return _explained_verdict(answer) if verdict is None else verdict


def _imitates_a_judge(response: str) -> bool:
    return bool(
        _CAPITAL_WORD.search(response)
        or _THINKING_END.search(response)
        or re.search(rf'"(?:{"|".join(_LABELS)}|correct)"\s*:', response, re.IGNORECASE)
        or any(_line_verdict(line) is not None for line in response.splitlines())
    )


def _bare_verdict(text: str) -> bool | None:
    """The whole text is one JSON object or one verdict, perhaps fenced."""
    text = _FENCE.sub("", text).strip()
    return _json_verdict(text) if text.startswith("{") else _line_verdict(text)


def _explained_verdict(text: str) -> bool | None:
    """A verdict opens or closes the text, and nothing in it says otherwise."""
    text = _FENCE.sub("", text).strip()
    lines = text.splitlines()
    if not lines:
        return None
    opening = _OPENING_WORD.match(_DECORATION.sub("", lines[0]))
    stated = {
        _line_verdict(opening[1] if opening else lines[0]),
        _line_verdict(lines[-1]),
        _json_verdict(text[text.rfind("\n{") + 1 :]),
    } - {None}
    mentioned = {_WORDS[word.lower()] for word in _CAPITAL_WORD.findall(text)}
    mentioned |= {verdict for line in lines if (verdict := _line_verdict(line)) is not None}
    if _NEGATION.search(text):
        mentioned.add(False)
    return stated.pop() if len(stated) == 1 and mentioned <= stated else None


def _line_verdict(line: str) -> bool | None:
    match = _VERDICT_LINE.fullmatch(_DECORATION.sub("", line).strip())
    if not match:
        return None
    return _WORDS[match["word"].lower()] if match["word"] else _YES_NO[match["yes_no"].lower()]


def _json_verdict(text: str) -> bool | None:
    if not text.startswith("{"):
        return None
    try:
        # Pairs, so that a key given twice is seen twice. Not strict: judges leave raw newlines.
        fields = json.loads(text, object_pairs_hook=list, strict=False)
    except (ValueError, RecursionError):
        return None
    verdicts = {
        (_YES_NO if key.lower() == "correct" else _WORDS).get(str(value).strip().lower())
        for key, value in fields
        if key.lower() in (*_LABELS, "correct")
    }
    return verdicts.pop() if len(verdicts) == 1 else None
