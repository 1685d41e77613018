"""Filler that stands in for reasoning: cheap to make, and no loop that a diagnosis could blame."""

import random
from functools import cache

from pytest_eai.records.values import CHARS_PER_TOKEN

_WORDS = """
    a about again all also an and another apply assume at back because before both bound but by
    case check clear compare consider could count detail each earlier either else enough equal
    every fact first follows for from given gives half here holds however if in instead is it just
    keep last leaves less let likely list look may means more must need next no note now of on once
    one only or order other part perhaps plan question read recall rest result right rule same
    second see seems should simple since so start step still suppose sure take term test than that
    the then there this thus to total try two unless use value verify wait way we what when whether
    which while whole with work would yet
"""


@cache
def _corpus() -> str:
    words, chooser = _WORDS.split(), random.Random(0)
    sentences = (" ".join(chooser.choices(words, k=chooser.randint(6, 16))) for _ in range(4000))
    return "".join(f"{sentence.capitalize()}. " for sentence in sentences)


def prose(tokens: int, place: float) -> str:
    """That many tokens. Another `place`, from 0 to 1, gives other text."""
    corpus, length = _corpus(), tokens * CHARS_PER_TOKEN
    start = corpus.index(". ", int(place * (len(corpus) - 2))) + 2
    text = corpus[start : start + length]
    while len(text) < length:
        text += corpus[: length - len(text)]
    return text
