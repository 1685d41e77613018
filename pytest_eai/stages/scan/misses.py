"""What can be wrong with one reply."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from pytest_eai.diagnosis.reply_faults import quoted as quoted
from pytest_eai.diagnosis.stray_text import Sighting
from pytest_eai.records.faults import NoteCode

REFUSED = "refused"  # the sign of a request that got an error of the 400s
MISPLACED = "misplaced"  # and of a message that the model reads as another's, or out of turn
BREAKS = ("server-error", "cut-stream")  # and of a request that the server fails on
# The signs of a request that it failed on, or refused, before it answered.
RETRIED, REFUSED_ONCE = "passing-errors", "passing-refusals"
ALSO_ANSWERED = ", on requests that it can also answer"  # it follows the words of such an error


class Strength(IntEnum):
    """How strongly one miss points at the server."""

    SLIP = 0  # any model may get it wrong like this
    HINT = 1  # it looks mechanical
    PROOF = 2  # however weak a model is, it cannot do this


@dataclass(frozen=True)
class Miss:
    code: NoteCode
    sign: str  # how the fault shows, such as "trimmed"
    strength: Strength
    what: str
    subject: str = ""  # the value or the part of a request that it hits
    may_be_sound: bool = False  # sound models, templates or servers do it too
    rare: bool = False  # it needs input that ordinary traffic does not have
    tolerated: bool = False  # it is rare, and stays a warning though the reference is free of it
    certain: bool = False  # no luck is in it, so it needs no more tries
    suspected: bool = False  # only the case's `focused_on` form can settle it
    anywhere: bool = False  # any kind of case can show it
    tokens: int | None = None  # the length at which it shows
    probe: str | None = None  # the one to list it under, if not its case's
    value: Any = None  # the dictated one that it hits

    @classmethod
    def of(cls, found: Sighting, strength: Strength, **flags: Any) -> "Miss":
        return cls(found.code, found.sign, strength, found.what, **flags)

    @property
    def key(self) -> str:
        return f"{self.sign}/{self.subject}"

    @property
    def is_counted(self) -> bool:
        """Says whether it enters rates of misses."""
        return not (self.may_be_sound or self.rare or self.sign == REFUSED)


def small_window(what: str, tokens: int | None, *, may_be_sound: bool = False) -> Miss:
    code: NoteCode = "context-limit"
    return Miss(code, "window", Strength.PROOF, what, "", may_be_sound, certain=True, tokens=tokens)
