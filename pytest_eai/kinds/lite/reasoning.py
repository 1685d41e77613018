"""Problems of several steps, each with one short answer. A higher level has more steps."""

from itertools import pairwise
from string import ascii_uppercase

from pytest_eai.kinds.lite.drafts import NUMBER, PEOPLE, Dice, Draft, Family, question

COLOURS = ("red", "blue", "green", "yellow", "white", "black")


def _stock(dice: Dice, level: int) -> Draft:
    """A running total, where some steps depend on the total so far."""
    crates = dice.between(120, 480)
    lines = [f"A depot starts with {crates} crates. Then, in this order:"]
    for _ in range(5 + 2 * level):
        step = dice.pick(("arrive", "leave", "share", "check"))
        if step == "arrive":
            lorries, load = dice.between(2, 9), dice.between(11, 39)
            lines.append(f"- {lorries} lorries each bring {load} crates.")
            crates += lorries * load
        elif step == "leave":
            sold = dice.between(0, crates // 2)
            lines.append(f"- {sold} crates are sold.")
            crates -= sold
        elif step == "share":
            divisor = dice.between(3, 7)
            lines.append(f"- 1/{divisor} of the crates, rounded down, are shipped out.")
            crates -= crates // divisor
        else:
            if_even, if_odd = dice.sample(range(5, 60), 2)
            lines.append(f"- If the count is even, {if_even} are added; if odd, {if_odd}.")
            crates += if_odd if crates % 2 else if_even
    lines.append("How many crates does the depot have at the end?")
    return question("\n".join(lines), crates, NUMBER)


def _recurrence(dice: Dice, level: int) -> Draft:
    modulus = dice.pick((53, 67, 79, 89, 97))
    p, q, last = dice.between(2, 9), dice.between(2, 9), 7 + 2 * level
    terms = [dice.between(1, 50), dice.between(1, 50)]
    text = (
        f"A sequence has a(1) = {terms[0]} and a(2) = {terms[1]}. For n above 2, a(n) is the "
        f"remainder of {p} * a(n-1) + {q} * a(n-2) + n when divided by {modulus}. "
        f"What is a({last})?"
    )
    for n in range(3, last + 1):
        terms.append((p * terms[-1] + q * terms[-2] + n) % modulus)
    return question(text, terms[-1], NUMBER)


def _ranking(dice: Dice, level: int) -> Draft:
    """Shuffled clues that chain every runner to one other."""
    runners = dice.sample(PEOPLE, 5 + level)
    seconds = dict(zip(runners, dice.sample(range(60), len(runners)), strict=True))
    clues = []
    for one, other in pairwise(runners):
        gap = seconds[one] - seconds[other]
        clues.append(f"- {one} finished {abs(gap)} s {'after' if gap > 0 else 'before'} {other}.")
    position = dice.between(2, len(runners) - 1)
    lines = [
        f"{len(runners)} people ran a race.",
        *dice.shuffled(clues),
        f"Who finished in position {position}, where the winner has position 1?",
    ]
    winner_first = sorted(runners, key=seconds.__getitem__)
    return question("\n".join(lines), winner_first[position - 1], "the name")


def _schedule(dice: Dice, level: int) -> Draft:
    """The longest path through jobs that wait for each other."""
    ends: dict[str, int] = {}
    jobs = []
    for job in dice.sample(ascii_uppercase, 5 + level):
        hours = dice.between(2, 19)
        before = sorted(dice.sample(list(ends), dice.between(1, 2)))
        ends[job] = hours + max((ends[other] for other in before), default=0)
        jobs.append(
            f"- {job} takes {hours} hours and waits for {' and '.join(before) or 'nothing'}."
        )
    lines = [
        "Any number of jobs can run at once. Each starts as soon as those it waits for are done.",
        *dice.shuffled(jobs),
        "After how many hours are all the jobs done?",
    ]
    return question("\n".join(lines), max(ends.values()), NUMBER)


def _swaps(dice: Dice, level: int) -> Draft:
    people = dice.sample(PEOPLE, len(COLOURS))
    holds = dict(zip(people, COLOURS, strict=True))
    start = ", ".join(f"{person} has the {colour} ball" for person, colour in holds.items())
    lines = [f"At first, {start}. Then, in this order:"]
    for _ in range(6 + 3 * level):
        one, other = dice.sample(people, 2)
        holds[one], holds[other] = holds[other], holds[one]
        lines.append(f"- {one} and {other} swap balls.")
    lines.append(f"Which ball does {one} have at the end?")
    return question("\n".join(lines), holds[one], "the colour, as one word")


FAMILIES: dict[str, Family] = {
    "stock": _stock,
    "recurrence": _recurrence,
    "ranking": _ranking,
    "schedule": _schedule,
    "swaps": _swaps,
}
