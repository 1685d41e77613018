"""`size` facts about one locker, scattered through a site log of `tokens` tokens."""

from collections.abc import Sequence

from pytest_eai.kinds.lite.drafts import Dice, Draft, question
from pytest_eai.kinds.lite.reasoning import NUMBER
from pytest_eai.kinds.lite.recall import LOCKERS, code_set, keys_put, site_log


def _asked(
    dice: Dice, facts: Sequence[str], locker: int, tokens: int, asks: str, answer: int
) -> Draft:
    log = "\n".join(site_log(dice, facts, locker, tokens, dice.between(0, 95) / 100 / len(facts)))
    return question(f"This is a site log, oldest entry first.\n\n{log}\n\n{asks}", answer, NUMBER)


def tally(dice: Dice, size: int, tokens: int) -> Draft:
    locker = dice.pick(LOCKERS)
    counts = [dice.between(2, 40) for _ in range(size)]
    asks = f"How many spare keys were put in locker {locker} in all?"
    return _asked(dice, [keys_put(n, locker) for n in counts], locker, tokens, asks, sum(counts))


def history(dice: Dice, size: int, tokens: int) -> Draft:
    locker = dice.pick(LOCKERS)
    codes = [dice.between(10_000, 99_999) for _ in range(size)]
    nth = dice.between((size + 1) // 2, size)
    asks = f"What was the code of locker {locker} set to"
    asks += f" in entry number {nth} of those that set it?" if size > 1 else "?"
    facts = [code_set(locker, code) for code in codes]
    return _asked(dice, facts, locker, tokens, asks, codes[nth - 1])
