"""Tells from their names which columns of a task file hold the question, the answer and so on."""

import re
from collections.abc import Iterable, Mapping
from string import ascii_uppercase

from pytest_eai.config.places import Place, suggestion
from pytest_eai.records.words import listed

# For each role, groups of names. A later group counts only where no earlier one is found.
_NAMES = {
    "question": ("messages", "question input prompt problem query instruction", "q"),
    "answer": (
        "answer ideal target expected expectedanswer expectedoutput correctanswer finalanswer "
        "answerkey groundtruth goldanswer referenceanswer",
        "gold reference label solution output",
        "a",
    ),
    "choices": ("choices options",),
    "context": ("context passage",),
    "id": ("id", "taskid questionid uniqueid"),
    "category": ("category", "metadatacategory", "subject"),
}


def folded(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


class Columns:
    """The columns of a CSV file, or the keys of one JSON object."""

    def __init__(self, names: Iterable[str], fields: Mapping[str, str]) -> None:
        self.names = [name for name in names if name]
        self._fields = fields
        # promptfoo's `__expected`, `__expected1` and so on.
        self.assertions = [n for n in self.names if re.fullmatch(r"__expected\d*", n.casefold())]
        self.variables = [name for name in self.names if not name.startswith("__")]

    def named(self, name: str) -> list[str]:
        return [name] if name in self.names else self._among([folded(name)])

    def candidates(self, role: str) -> list[str]:
        if role in self._fields:
            return self.named(self._fields[role])
        taken = {name for given in self._fields.values() for name in self.named(given)}
        for group in _NAMES[role]:
            if found := [name for name in self._among(group.split()) if name not in taken]:
                return found
        if role == "question" and self.assertions and len(self.variables) == 1:
            return self.variables
        return []

    def of(self, role: str, place: Place) -> str | None:
        found = self.candidates(role)
        if len(found) > 1:
            raise place.error(
                f"{listed(map(repr, found))} could each be the {role}. Say which in a suite file, "
                f"as in `fields: {{{role}: {found[0]}}}`"
            )
        if not found and role in self._fields:
            name = self._fields[role]
            advice = suggestion(name, self.names)
            raise place.error(f"`fields` names {name!r}, which is no column. {advice}")
        return found[0] if found else None

    def required(self, role: str, place: Place) -> str:
        if name := self.of(role, place):
            return name
        advice = f"Name it in a suite file, as in `fields: {{{role}: NAME}}`"
        if role == "question":
            advice += ", or build it from several, as in `options: {prompt: '{{a}} {{b}}'}`"
        shown = listed(repr(name[:40]) for name in self.names[:12]) if self.names else "none"
        raise place.error(f"no column is known to hold the {role}: there are {shown}. {advice}")

    def lettered(self) -> list[str]:
        """Choices in a column each: A, B and so on, or option_a, option_b."""
        found: list[str] = []
        for letter in ascii_uppercase.lower():
            if not (names := self._among([letter, f"option{letter}", f"choice{letter}"])):
                break
            found.append(names[0])
        return found if len(found) > 1 else []

    @property
    def has_key(self) -> bool:
        return bool(self.assertions or self.candidates("answer"))

    def _among(self, wanted: list[str]) -> list[str]:
        return [n for n in self.names if folded(n) in wanted and n not in self.assertions]
