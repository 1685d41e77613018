"""Facts hidden in a site log among others of the same form, at several lengths and depths."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_eai.kinds.lite.drafts import NUMBER, PEOPLE, Dice, Draft, Family, question
from pytest_eai.records.values import CHARS_PER_TOKEN

_TOKENS = (500, 1000, 2000, 4000, 6000, 8000)  # by level
_DEPTHS = (0.02, 0.5, 0.95, 0.25, 0.75, 0.1)  # how far into the log the deciding fact stands
_QUESTION_CHARS = 200
LOCKERS = range(100, 1000)
_PLACES = ("boiler room", "east gate", "loading bay", "paint store", "roof", "server room", "yard")
_EVENTS = (
    "{person} checked the lights in the {place} and found nothing to report.",
    "A delivery for the {place} came late, and {person} signed for it.",
    "{person} asked for the floor near the {place} to be cleaned before the weekend.",
    "The inspection of the {place} was put off until {person} is back.",
    "{person} left a ladder by the {place} and will collect it tomorrow.",
    "Rain got into the {place} overnight, so {person} moved the spare boxes.",
)


@dataclass(frozen=True)
class Puzzle:
    facts: Sequence[str]  # in the log's order. The first stands at the task's depth
    asks: str
    answer: int


def code_set(locker: int, code: int) -> str:
    return f"The code of locker {locker} was set to {code}."


def _badge_given(badge: int, locker: int) -> str:
    return f"The holder of badge {badge} was given locker {locker}."


def _keys_put(count: int, locker: int) -> str:
    return f"{count} spare keys were put in locker {locker}."


def _code(dice: Dice) -> int:
    return dice.between(10_000, 99_999)


def _lookup(dice: Dice, locker: int) -> Puzzle:
    code = _code(dice)
    return Puzzle([code_set(locker, code)], f"What is the code of locker {locker}?", code)


def _latest(dice: Dice, locker: int) -> Puzzle:
    codes = [_code(dice) for _ in range(3)]
    asks = f"The code of locker {locker} was set more than once. What is it now?"
    return Puzzle([code_set(locker, code) for code in codes], asks, codes[-1])


def _two_hops(dice: Dice, locker: int) -> Puzzle:
    badge, code = dice.between(1000, 4999), _code(dice)
    facts = dice.shuffled([_badge_given(badge, locker), code_set(locker, code)])
    return Puzzle(facts, f"What is the code of the locker that badge {badge} was given?", code)


def total_keys(dice: Dice, locker: int, entries: int = 3) -> Puzzle:
    counts = [dice.between(2, 40) for _ in range(entries)]
    asks = f"How many spare keys were put in locker {locker} in all?"
    return Puzzle([_keys_put(count, locker) for count in counts], asks, sum(counts))


def _other_entry(dice: Dice, lockers: Sequence[int]) -> str:
    """Half are facts of the puzzles' own forms, about other lockers and badges."""
    locker = dice.pick(lockers)
    facts = (
        code_set(locker, _code(dice)),
        _badge_given(dice.between(5000, 9999), locker),
        _keys_put(dice.between(2, 40), locker),
    )
    event = dice.pick(_EVENTS).format(person=dice.pick(PEOPLE), place=dice.pick(_PLACES))
    return dice.pick((dice.pick(facts), event))


def in_a_log(dice: Dice, puzzle: Puzzle, locker: int, tokens: int, depth: float) -> Draft:
    """Scatters a puzzle's facts about one locker through a site log of so many tokens."""
    facts = puzzle.facts
    other_lockers = [other for other in LOCKERS if other != locker]
    room = tokens * CHARS_PER_TOKEN - _QUESTION_CHARS - sum(map(len, facts))
    entries = []
    while room > 0:
        entries.append(_other_entry(dice, other_lockers))
        room -= len(entries[-1]) + 1
    first = int(depth * len(entries))
    positions = [first, *sorted(dice.between(first, len(entries)) for _ in facts[1:])]
    for position, fact in reversed(list(zip(positions, facts, strict=True))):
        entries.insert(position, fact)
    log = "\n".join(entries)
    text = f"This is a site log, oldest entry first.\n\n{log}\n\n{puzzle.asks}"
    return question(text, puzzle.answer, NUMBER)


def _hidden(puzzle_of: Callable[[Dice, int], Puzzle], turn: int) -> Family:
    """`turn` shifts the depths, so that each length is met at several of them."""

    def family(dice: Dice, level: int) -> Draft:
        locker = dice.pick(LOCKERS)
        depth = _DEPTHS[(level + turn) % len(_DEPTHS)]
        return in_a_log(dice, puzzle_of(dice, locker), locker, _TOKENS[level], depth)

    return family


FAMILIES: dict[str, Family] = {
    "lookup": _hidden(_lookup, 0),
    "latest": _hidden(_latest, 1),
    "two-hops": _hidden(_two_hops, 2),
    "total": _hidden(total_keys, 3),
}
