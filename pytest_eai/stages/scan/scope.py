"""How far a finding reaches, and the id that says so.

An id is a code, a sign, any subject, and the conditions under which the fault shows, as in
`tool-markup/no-call/streamed+with-a-stop-string`. It covers each finding that meets all of them. So
the start of an id covers more than the whole, and no id covers a wider fault than its own.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from pytest_eai.records.probes import ProbeFinding
from pytest_eai.stages.scan.shapes import IMPLIED

ABOUT_AS_LONG = 1.25
_MANY_TRIES = 9  # more than confirm a fault that shows on every try
_FEW, _MANY = "in few replies", "in many replies"
_FEW_SHARE = 0.1
_LENGTH = re.compile(r"\d+(?=-tokens)")


def is_intermittent(finding: ProbeFinding) -> bool:
    return finding.tries > _MANY_TRIES


def at_length(tokens: int | None) -> list[str]:
    return [f"at {tokens} tokens"] if tokens else []


def id_of(finding: ProbeFinding, *, with_rate: bool = True) -> str:
    conditions = [*finding.triggers, *at_length(finding.tokens)]
    if not is_intermittent(finding):
        conditions += finding.features
    elif with_rate:
        conditions.append(_FEW if share(finding) <= _FEW_SHARE else _MANY)
    last = "+".join(sorted(map(_slug, strongest(conditions))))
    return "/".join(filter(None, (finding.code, finding.sign, _slug(finding.subject), last)))


def covers(entry: str, finding: ProbeFinding) -> bool:
    """Says whether a finding is within an id, or within the start of one."""
    code, *rest = re.split("[/+]", entry.rstrip("/"))
    met = [*finding.triggers, *finding.features, *at_length(finding.tokens), finding.subject]
    if not finding.subject:  # several values may be hit at once, and are then triggers
        met += [each.removeprefix("with ") for each in finding.triggers]
    if is_intermittent(finding):
        # A rate varies from run to run, so an id that says few leaves room.
        met += [_MANY, _FEW] if share(finding) <= 2 * _FEW_SHARE else [_MANY]
    return code == finding.code and rest[:1] in ([], [finding.sign]) and all_hold(rest[1:], met)


def all_hold(conditions: Iterable[str], met: Iterable[str]) -> bool:
    """Says whether each condition is among those that are met, or follows from one of them."""
    known = {_slug(each) for condition in met for each in implied_by(condition)}
    return all(each in known or _is_reached(each, known) for each in map(_slug, conditions))


def implied_by(condition: str) -> list[str]:
    """Lists a condition and all that follow from it."""
    return [condition, *(each for step in IMPLIED.get(condition, ()) for each in implied_by(step))]


def strongest(conditions: Iterable[str]) -> list[str]:
    """Leaves out the conditions that follow from the others."""
    distinct = dict.fromkeys(conditions)
    following = {each for condition in distinct for each in implied_by(condition)[1:]}
    return [each for each in distinct if each not in following]


def _is_reached(condition: str, known: Iterable[str]) -> bool:
    """Says whether a condition on length is met by a length that is about as great, or greater."""
    if not (least := _LENGTH.search(condition)):
        return False
    return any(
        ABOUT_AS_LONG * int(length[0]) >= int(least[0])
        for each in known
        if (length := _LENGTH.search(each)) and _LENGTH.sub("", each) == _LENGTH.sub("", condition)
    )


def share(finding: ProbeFinding) -> float:
    """Gives the share of the requests with its triggers that showed a finding."""
    misses, tries = finding.first_tries or (finding.misses, finding.tries)
    return misses / max(1, tries)


@lru_cache(maxsize=4096)
def _slug(words: str) -> str:
    """Spells words for an id. A length keeps two digits, since the rest vary from run to run."""
    plain = re.sub(r"^(an?|the) |'|(?<=\d),(?=\d)", "", words)
    slug = re.sub(r"[^\w$]+", "-", plain).strip("-").lower()
    return _LENGTH.sub(lambda length: str(round(int(length[0]), 2 - len(length[0]))), slug)
