"""Tells which findings are only effects of another, so that one cause is reported once."""

import re
from collections.abc import Sequence
from enum import IntEnum
from http import HTTPStatus

from pytest_eai.records.probes import ProbeFinding
from pytest_eai.stages.scan import causes, scope
from pytest_eai.stages.scan.asking import from_length
from pytest_eai.stages.scan.blame import UNDER_A_GRAMMAR
from pytest_eai.stages.scan.misses import ALSO_ANSWERED, Miss, Strength
from pytest_eai.stages.scan.probes.parts import QUESTION
from pytest_eai.stages.scan.shapes import IN_A_CALL, IN_AN_AGENT_RUN

_NO_JSON = (*UNDER_A_GRAMMAR, "no-json")
_NO_CALL = ("choice-named", "choice-required", "no-call", "call-off-schema", "call-lost")
# A reply that is rubbish differs on every try, and may go on until something cuts it.
_OF_RUBBISH = ("temperature", "top_p", "top_k", "min_p", "seed", "cap", "default")
# No model causes these signs by itself, but a fault that spoils its replies does.
_PROOFS_THAT_FOLLOW = (*_NO_JSON, *_NO_CALL, *_OF_RUBBISH, "empty", "loop")

# Of the findings that share a cause, these stand first, since the others are their effects.
GARBLES = ("uneven-fleet", "cross-talk", "garbled-output", "repetition")
_OF_TEXT = ("prompt-dropped", "empty-answer", "garbled-output", "token-leak")
_OF_CALLS = ("tool-markup", "tool-arguments", "empty-answer")
_SPOILS_CALLS = ("no-call", "call-as-text", "leaked", "name", "keys", "extra-call", "empty")
_OFTEN = 0.25  # of requests
# After an error's status come its words, unless they are those that any error may have.
_STOCK_WORDS = "|".join(("internal", "upstream", "unknown", *(e.phrase for e in HTTPStatus)))
_OWN_WORDS = re.compile(rf"\) \((?!(?:{_STOCK_WORDS})\b)", re.IGNORECASE)


class _Harm(IntEnum):
    """What a fault spoils, from the deepest."""

    PROMPT = 0  # the model never reads what it is asked
    EVERY_ANSWER = 1  # none arrives
    WRITING = 2  # the model itself writes wrong text
    TEXT = 3  # it is changed on its way
    SOME_ANSWERS = 4
    CALLS = 5
    LITTLE = 6


def may_follow(miss: Miss) -> bool:
    """Says whether a reply that another fault has spoilt could show this miss."""
    return miss.strength < Strength.PROOF or miss.sign in _PROOFS_THAT_FOLLOW


def root_of(finding: ProbeFinding, findings: Sequence[ProbeFinding]) -> ProbeFinding:
    """Gives the finding whose cause accounts for this one, which may be itself."""
    able = (each for each in findings if each.part and _accounts_for(each, finding))
    root = min([finding, *able], key=_rank)
    return finding if root is finding else root_of(root, findings)


def spoils_everything(finding: ProbeFinding) -> bool:
    """Says whether a finding may lie behind any other, so that it should be fixed first."""
    return _harm(finding) <= _Harm.WRITING and IN_AN_AGENT_RUN not in finding.features


def _rank(finding: ProbeFinding) -> tuple[object, ...]:
    """Orders findings from the deepest cause, and then from the best known and the widest."""
    is_unshrunk = IN_AN_AGENT_RUN in finding.features
    is_passing = finding.part == causes.PASSING.part or ALSO_ANSWERED in finding.what
    is_vague = finding.basis == "rate", not _is_traced(finding), is_passing
    narrowness = bool(finding.subject), len(finding.triggers), -finding.misses
    return not finding.part, is_unshrunk, _harm(finding), *is_vague, *narrowness


def _harm(finding: ProbeFinding) -> _Harm:
    is_rate = finding.basis == "rate"
    is_proved = not (finding.may_be_effect or is_rate)
    if is_proved and (finding.sign == "clipped" or finding.subject == QUESTION):
        return _Harm.PROMPT
    if finding.code == "errors" or finding.rare or (finding.subject and not is_rate):
        return _Harm.LITTLE
    is_empty = finding.sign == "empty" and IN_A_CALL not in finding.features
    if is_empty and not scope.is_intermittent(finding):
        return _Harm.EVERY_ANSWER
    if finding.part in causes.IN_THE_MODEL:
        return _Harm.WRITING
    if finding.code in GARBLES and finding.sign != "stop":
        return _Harm.TEXT
    if is_empty:
        return _Harm.SOME_ANSWERS
    is_of_calls = finding.code in _OF_CALLS and finding.sign in _SPOILS_CALLS
    return _Harm.CALLS if is_of_calls else _Harm.LITTLE


def _accounts_for(root: ProbeFinding, other: ProbeFinding) -> bool:
    if "errors" in (root.code, other.code):
        is_telling = _OWN_WORDS.search(root.what) or IN_AN_AGENT_RUN in other.features
        error = root.what.rpartition("In one, ")[2].removesuffix(ALSO_ANSWERED)
        return root.code == other.code and error in other.what and bool(is_telling)
    is_rate, harm = other.basis == "rate", _harm(root)
    if harm == _Harm.LITTLE or not (is_rate or (other.may_be_effect and _reaches(root, other))):
        return False
    if other.part in causes.PARSER_OR_MODEL:
        return harm == _Harm.WRITING
    # A fault of a few replies does not break a setting or a constraint on every try.
    is_often = scope.share(root) >= _OFTEN
    if other.sign in _OF_RUBBISH:
        return harm == _Harm.WRITING and is_often
    if other.sign in (*_NO_CALL, *_NO_JSON) and not (is_often or _comes_and_goes(other)):
        return False
    if harm == _Harm.TEXT:
        return other.code in _OF_TEXT or other.sign in _NO_JSON
    if harm == _Harm.CALLS:
        return other.sign in _NO_CALL or (is_rate and other.code in _OF_CALLS)
    return True


def _reaches(root: ProbeFinding, other: ProbeFinding) -> bool:
    """Says whether the other's requests had all that the root needs, as far as that is known."""
    if _is_traced(root):  # to load, a cache or a replica, which any request may meet
        return _comes_and_goes(other) or other.code in GARBLES
    return scope.all_hold(_needs(root), [*_needs(other), *other.features])


def _needs(finding: ProbeFinding) -> list[str]:
    is_of_output = finding.code == "output-cap" or finding.sign == "long-output"
    return [*finding.triggers, *from_length(0 if is_of_output else finding.tokens or 0)]


def _is_traced(finding: ProbeFinding) -> bool:
    return finding.part in causes.BY_EXPERIMENT and not finding.may_be_effect


def _comes_and_goes(finding: ProbeFinding) -> bool:
    is_unsteady = scope.is_intermittent(finding) or finding.misses < finding.tries
    return is_unsteady or IN_AN_AGENT_RUN in finding.features
