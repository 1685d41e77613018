"""Multiple-choice tasks: a row's choices, and which of them its answer names."""

import json
import re
from collections.abc import Callable, Sequence
from string import ascii_uppercase as LETTERS
from typing import Any, NamedTuple

from pytest_eai.config.places import Place


class Choice(NamedTuple):
    """One task's."""

    texts: list[str]
    answers: list[str]  # as the file writes them
    place: Place
    labels: Sequence[str]

    def lettered(self) -> str:
        return "\n".join(f"{LETTERS[n]}) {text}" for n, text in enumerate(self.texts))


def read_choices(value: Any, answers: list[str], place: Place) -> Choice:
    labels: Sequence[str] = LETTERS
    if isinstance(value, dict) and isinstance(value.get("label"), list):
        value, labels = value.get("text"), [str(label).upper() for label in value["label"]]
    elif isinstance(value, dict):
        value, labels = list(value.values()), [label.upper() for label in value]
    elif isinstance(value, str):
        value = _from_a_cell(value, place)
    if not isinstance(value, list) or any(isinstance(item, dict | list) for item in value):
        raise place.error("the choices must be a list of texts")
    if not 2 <= len(value) <= len(LETTERS):
        raise place.error(f"a task needs 2 to {len(LETTERS)} choices, and this has {len(value)}")
    return Choice([str(item).strip() for item in value], answers, place, labels)


def right_letters(choices: Sequence[Choice]) -> list[str]:
    """A file names its answers by letter, by text or by number, and only all its rows together
    tell which: 2 may be a choice's text, the second choice or the third."""

    def by(position: Callable[[Choice, str], int]) -> list[str | None]:
        return [_letters(choice, position) for choice in choices]

    by_label, by_text = by(_by_label), by(_by_text)
    if all(by_label):
        return list(filter(None, by_label))
    fitting = [r for r in (by_text, by(_by_number(0)), by(_by_number(1))) if all(r)]
    if not fitting:
        fitting = [[label or text for label, text in zip(by_label, by_text, strict=True)]]
    for choice, *readings in zip(choices, *fitting, strict=True):
        answer = ", ".join(choice.answers)[:80]
        if None in readings:
            raise choice.place.error(f"the answer {answer!r} is no choice's letter or text")
        if len(set(readings)) > 1:
            raise choice.place.error(
                f"the answer {answer!r} could be choice {' or '.join(sorted(set(readings)))}. "
                "Write the answers as letters"
            )
    return list(filter(None, fitting[0]))


def _letters(choice: Choice, position: Callable[[Choice, str], int]) -> str | None:
    answers = choice.answers
    if position is _by_label and re.fullmatch(r"[A-Z](, ?[A-Z])+", answers[0]):
        answers = re.split(", ?", answers[0])
    positions = sorted({position(choice, answer) for answer in answers})
    if not all(0 <= n < len(choice.texts) for n in positions):
        return None
    return ", ".join(LETTERS[n] for n in positions)


def _by_label(choice: Choice, answer: str) -> int:
    labels, label = list(choice.labels), answer.strip("().").upper()
    return labels.index(label) if label in labels else -1


def _by_text(choice: Choice, answer: str) -> int:
    if answer in choice.texts:
        return choice.texts.index(answer)
    texts = [text.casefold() for text in choice.texts]
    return texts.index(answer.casefold()) if answer.casefold() in texts else -1


def _by_number(first: int) -> Callable[[Choice, str], int]:
    return lambda _, answer: int(answer) - first if re.fullmatch("[0-9]{1,2}", answer) else -1


def _from_a_cell(cell: str, place: Place) -> Any:
    """A JSON list or, as inspect_ai reads a cell, parts between commas or else between spaces."""
    if not cell.startswith("["):
        return cell.split(",") if "," in cell else cell.split()
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        raise place.error('write a list of choices as JSON, as in ["red", "blue"]') from None
