"""Problems with one short answer. `size` counts their steps, their items or the facts to recall."""

import textwrap

from pytest_eai.kinds.lite.drafts import NUMBER, PEOPLE, Dice, Draft, question
from pytest_eai.kinds.lite.reasoning import COLOURS
from pytest_eai.kinds.lite.recall import LOCKERS, Puzzle, code_set, in_a_log, total_keys


def total(dice: Dice, size: int) -> Draft:
    """A running total, where some steps depend on the total so far."""
    most = 4 * size**2
    crates = dice.between(most, 2 * most)
    lines = [f"A depot has {crates} crates. Then, in this order:"]
    for _ in range(size):
        step = dice.pick(("arrive", "leave", "share", "check")[: 1 + size // 2])
        count = dice.between(2, most)
        if step == "arrive":
            lines.append(f"- {count} more crates arrive.")
            crates += count
        elif step == "leave":
            lines.append(f"- {min(count, crates)} crates are sold.")
            crates -= min(count, crates)
        elif step == "share":
            divisor = dice.between(3, 9)
            lines.append(f"- 1/{divisor} of the crates, rounded down, are shipped out.")
            crates -= crates // divisor
        else:
            lines.append(f"- {count} crates arrive if the count is even, and 1 if it is odd.")
            crates += 1 if crates % 2 else count
    lines.append("How many crates does the depot have at the end?")
    return question("\n".join(lines), crates, NUMBER)


def product(dice: Dice, size: int) -> Draft:
    """Long multiplication, of about twice `size` pairs of digits."""
    digits = round((2 * size) ** 0.5), max(1, int((2 * size) ** 0.5) - (size < 4))
    left, right = (int("".join(str(dice.between(2, 9)) for _ in range(n))) for n in digits)
    return question(f"What is {left} times {right}?", left * right, NUMBER)


def swaps(dice: Dice, size: int) -> Draft:
    people = dice.sample(PEOPLE, min(len(COLOURS), 1 + size))
    holds = dict(zip(people, dice.shuffled(COLOURS), strict=False))
    start = ", ".join(f"{person} has the {colour} ball" for person, colour in holds.items())
    lines = [f"At first, {start}."]
    asked = people[0]
    for _ in range(size - 1):
        asked, other = dice.sample(people, 2)
        holds[asked], holds[other] = holds[other], holds[asked]
        lines.append(f"Then {asked} and {other} swap balls.")
    lines.append(f"Which ball does {asked} have now?")
    return question("\n".join(lines), holds[asked], "the colour, as one word")


def count(dice: Dice, size: int) -> Draft:
    colours = dice.sample(COLOURS, 3)
    words = [dice.pick(colours) for _ in range(3 * size - 1)]
    asked = dice.pick(words)
    text = f'How many times is the word "{asked}" in this list?\n\n{", ".join(words)}'
    return question(text, words.count(asked), NUMBER)


def rank(dice: Dice, size: int) -> Draft:
    numbers = dice.sample(range(10, 20 + 9 * size), 1 + size)
    smaller = dice.between(size // 3, size // 2)
    asked = f"has exactly {smaller} of the others below it" if smaller else "is the smallest"
    text = f"Which of these numbers {asked}?\n\n{', '.join(map(str, numbers))}"
    return question(text, sorted(numbers)[smaller], NUMBER)


def trace(dice: Dice, size: int) -> Draft:
    """A short program, of which about `size` assignments run. Each reads the one before it, so a
    slip anywhere changes what is printed."""
    modulus, laps = dice.pick((97, 101, 103) if size < 20 else (991, 997, 1009)), max(1, size // 5)
    names = "abcde"[: min(5, size)]
    values = {name: dice.between(2, 20) for name in names}
    lines = [f"{name} = {value}" for name, value in values.items()]
    lines += [f"for i in range({laps}):"] if laps > 1 else []
    indent = "    " * (laps > 1)
    steps: list[tuple[str, str, int, int]] = []
    for before, name in zip(names[-1] + names, names, strict=False):
        step = name, before, dice.between(2, 9), dice.between(2, 4) * (len(steps) % 2)
        steps.append(step)
        rest = f"{before} * {step[2]} + {name}{' + i' * (laps > 1)}"
        line = f"{name} = ({rest}) % {modulus}"
        if divisor := step[3]:
            other = f"{name} = ({before} + {name} // {divisor}) % {modulus}"
            line = f"if {before} % {divisor}:\n    {line}\nelse:\n    {other}"
        lines.append(textwrap.indent(line, indent))
    for lap in range(laps):
        for name, before, factor, divisor in steps:
            if divisor and values[before] % divisor == 0:
                values[name] = (values[before] + values[name] // divisor) % modulus
            else:
                values[name] = (values[before] * factor + values[name] + lap) % modulus
    program = "\n".join([*lines, f"print({names[-1]})"])
    text = f"What does this Python program print?\n\n```python\n{program}\n```"
    return question(text, values[names[-1]], NUMBER)


def _in_a_log(dice: Dice, puzzle: Puzzle, locker: int, tokens: int) -> Draft:
    return in_a_log(dice, puzzle, locker, tokens, dice.between(0, 95) / 100 / len(puzzle.facts))


def tally(dice: Dice, size: int, tokens: int) -> Draft:
    locker = dice.pick(LOCKERS)
    return _in_a_log(dice, total_keys(dice, locker, size), locker, tokens)


def history(dice: Dice, size: int, tokens: int) -> Draft:
    locker = dice.pick(LOCKERS)
    codes = [dice.between(10_000, 99_999) for _ in range(size)]
    nth = dice.between((size + 1) // 2, size)
    asks = f"What was the code of locker {locker} set to"
    asks += f" in entry number {nth} of those that set it?" if size > 1 else "?"
    facts = [code_set(locker, code) for code in codes]
    return _in_a_log(dice, Puzzle(facts, asks, codes[nth - 1]), locker, tokens)
