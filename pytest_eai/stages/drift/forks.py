"""Where greedy replies part, and how often. It needs no tokenizer and no log-probabilities.

A reply leaves another's path where its two likeliest tokens were close, and does so sooner the
more their numbers differ. With two rival tokens, the chance of a fork at a step is about that
step's distance, so one limit serves both measures.
"""

import re
from collections.abc import Iterable, Iterator
from os.path import commonprefix

from pytest_eai.records.drift import DriftSample, Fork, ForkRate, GreedyText
from pytest_eai.stages.drift.logprobs import REPLACEMENT, squeeze
from pytest_eai.stats.distributions import rate_interval

FORKS_SHOWN = 5
SHOWN_CHARS = 160
_BEGUN_WORD = re.compile(r"\s*\b\w{1,12}\Z")


def fork_rate(sample: DriftSample, reference: DriftSample) -> ForkRate | None:
    """None if under half of the reference's prompts can be compared."""
    rate = _rate((theirs, ours.text) for ours, theirs in _paired(sample, reference))
    return rate if rate and rate.prompts * 2 >= len(reference.texts) else None


def own_fork_rate(sample: DriftSample) -> ForkRate | None:
    """Between its two passes. None without a second pass of a fair share of the prompts."""
    rate = _rate((text, text.again) for text in sample.texts if text.again is not None)
    return rate if rate and rate.prompts * 4 >= len(sample.texts) else None


def first_forks(sample: DriftSample, reference: DriftSample) -> tuple[Fork, ...]:
    """A few to show. Those where the reference agreed with itself come first."""
    pairs = sorted(_paired(sample, reference), key=lambda pair: pair[1].again != pair[1].text)
    forks = (_fork(ours, theirs) for ours, theirs in pairs)
    return tuple(filter(None, forks))[:FORKS_SHOWN]


def _paired(sample: DriftSample, reference: DriftSample) -> Iterator[tuple[GreedyText, GreedyText]]:
    theirs = {text.prompt: text for text in reference.texts}
    return ((text, theirs[text.prompt]) for text in sample.texts if text.prompt in theirs)


def _rate(pairs: Iterable[tuple[GreedyText, str]]) -> ForkRate | None:
    forks = tokens = prompts = 0
    for first, second in pairs:
        one, other = _letters(first.text), _letters(second)
        shared, forked = _shared(one, other)
        # A reply that only stops sooner may have met a limit. A stump shows too little.
        if forked or len(shared) * 2 > max(len(one), len(other)):
            share = len(shared.encode()) / len(one.encode())
            tokens += int(first.tokens * share) + forked
            forks += forked
            prompts += 1
    if not tokens:
        return None
    return ForkRate(forks / tokens, *rate_interval(forks, tokens), forks, tokens, prompts)


def _letters(text: str) -> str:
    """Servers trim white space, and write part of a character, in different ways."""
    return squeeze(text).replace(REPLACEMENT, "")


def _shared(one: str, other: str) -> tuple[str, bool]:
    shared = commonprefix([one, other])  # noqa: RUF071 (these are no paths)
    return shared, len(shared) < min(len(one), len(other))


def _fork(ours: GreedyText, theirs: GreedyText) -> Fork | None:
    shared, forked = _shared(_letters(ours.text), _letters(theirs.text))
    if not forked:
        return None
    before, reference = _split(theirs.text, len(shared))
    _, endpoint = _split(ours.text, len(shared))
    if (reference[0].isalnum() or endpoint[0].isalnum()) and (word := _BEGUN_WORD.search(before)):
        before, reference, endpoint = (
            before[: word.start()],
            word[0] + reference,
            word[0] + endpoint,
        )
    return Fork(theirs.prompt, before, endpoint[:SHOWN_CHARS], reference[:SHOWN_CHARS])


def _split(text: str, letters: int) -> tuple[str, str]:
    """After this many letters."""
    ends = [0, *(place for place, char in enumerate(text, 1) if _letters(char))]
    return text[: ends[letters]], text[ends[letters] :]
