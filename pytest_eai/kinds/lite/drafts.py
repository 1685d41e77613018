"""What the task families share: their source of chance, and the form of what they write."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from pytest_eai.records.values import JsonObject

Item = TypeVar("Item")

NUMBER = "the number, in digits"  # the form of most answers
PEOPLE = (
    "Amara", "Bruno", "Chiara", "Dmitri", "Elif", "Farid", "Greta", "Hiro",
    "Ines", "Jonas", "Kavya", "Leon", "Mei", "Nadia", "Oskar", "Priya",
)  # fmt: skip


class Dice:
    """Built on `random()` alone: Python keeps only that the same from version to version."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed).random

    def between(self, least: int, most: int) -> int:
        return least + int(self._random() * (most - least + 1))

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.between(0, len(items) - 1)]

    def shuffled(self, items: Sequence[Item]) -> list[Item]:
        return sorted(items, key=lambda _: self._random())

    def sample(self, items: Sequence[Item], count: int) -> list[Item]:
        return self.shuffled(items)[:count]


@dataclass(frozen=True)
class Draft:
    prompt: str
    expected: object
    tools: list[JsonObject] = field(default_factory=list)


# Writes one task. The level, from 0 to LEVELS - 1, sets its size.
Family = Callable[[Dice, int], Draft]
LEVELS = 6


def question(text: str, answer: object, form: str) -> Draft:
    ending = f'End your reply with a line "Answer: X", where X is only {form}.'
    return Draft(f"{text}\n\n{ending}", str(answer))
