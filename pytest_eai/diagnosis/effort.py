"""Far fewer output tokens than the reference spends on the same tasks."""

import math
from collections.abc import Callable, Iterator, Sequence, Set
from statistics import median

from scipy.special import stdtr

from pytest_eai.diagnosis.findings import Finding
from pytest_eai.diagnosis.pairing import Pairing
from pytest_eai.diagnosis.words import listed
from pytest_eai.records.attempt import AttemptKey, AttemptResult, Evidence
from pytest_eai.records.values import CHARS_PER_TOKEN
from pytest_eai.stats.intervals import mean, variance

_FAR_FEWER = 0.7
_ALPHA = 0.002
_FEWEST_TOKENS = 24  # a reference that writes less has no reasoning to lose
_REMEDY = (
    "Check that reasoning_effort reaches the chat template, that thinking is on "
    "(chat_template_kwargs), and that no reasoning budget is set."
)

Length = Callable[[Evidence], float | None]
LogLengths = list[tuple[float, float]]  # for each task: at the endpoint, at the reference


def effort_finding(pairings: Sequence[Pairing], explained: Set[AttemptKey]) -> Finding | None:
    """`explained` attempts are left out, since their own fault changes their length."""
    lengths = {p.sheet.info.name: _lengths(p, explained) for p in pairings}
    evident = {name for name, pairs in lengths.items() if _is_short(pairs, _ALPHA)}
    everything = [pair for pairs in lengths.values() for pair in pairs]
    if not evident and not _is_short(everything, _ALPHA):
        return None
    # One setting serves all evals, so once the fault is shown a small eval needs less proof.
    short = [p for p in pairings if _is_short(lengths[p.sheet.info.name], alpha=0.5)]
    if not short:
        return None
    phrases = [_phrase(p.sheet.info.name, lengths[p.sheet.info.name]) for p in short]
    attempts = [attempt for p in short for task in p.baselines for attempt in p.graded(task)]
    evidence = f"Replies are far shorter than the reference's on the same tasks: {listed(phrases)}."
    return Finding("short-reasoning", evidence, _REMEDY, attempts, effect="weakens")


def _lengths(pairing: Pairing, explained: Set[AttemptKey]) -> LogLengths:
    """Usage may leave reasoning out, and so may the text. It takes both to show less of it."""
    by_tokens = list(_log_lengths(pairing, explained, _reported_tokens))
    by_text = list(_log_lengths(pairing, explained, _text_tokens))
    if by_tokens:
        text_disagrees = any(text > 0 for text, _ in by_text) and not _is_far_fewer(by_text)
        return by_text if text_disagrees else by_tokens
    shows_reasoning = any(result.evidence.reasoning_chars for result in pairing.sheet.results)
    return by_text if shows_reasoning else []


def _log_lengths(
    pairing: Pairing, explained: Set[AttemptKey], length: Length
) -> Iterator[tuple[float, float]]:
    # Where a cap cuts replies, both sides are measured up to it.
    cuts = [result.evidence.cut_at for result in pairing.sheet.results]
    cap = min(filter(None, cuts), default=math.inf)

    def logs(attempts: Sequence[AttemptResult]) -> list[float]:
        return [
            math.log1p(min(cap, tokens / max(1, attempt.evidence.requests)))
            for attempt in attempts
            if attempt.key not in explained
            and not attempt.cause
            and (tokens := length(attempt.evidence))
        ]

    for task in pairing.baselines:
        ours, theirs = logs(pairing.graded(task)), logs(pairing.graded_at_reference(task))
        if ours and theirs:
            yield mean(ours), mean(theirs)


def _reported_tokens(evidence: Evidence) -> float | None:
    output, reasoning = evidence.output_tokens, evidence.reasoning_tokens or 0
    return output + reasoning if output is not None and reasoning > output else output


def _text_tokens(evidence: Evidence) -> float:
    return evidence.output_chars / CHARS_PER_TOKEN


def _is_far_fewer(lengths: LogLengths) -> bool:
    return mean([ours - theirs for ours, theirs in lengths]) < math.log(_FAR_FEWER)


def _is_short(lengths: LogLengths, alpha: float) -> bool:
    """A paired t-test on the logarithms, for a shortfall large enough to matter."""
    if len(lengths) < 2 or not _is_far_fewer(lengths):
        return False
    if math.expm1(mean([theirs for _, theirs in lengths])) < _FEWEST_TOKENS:
        return False
    shifts = [ours - theirs for ours, theirs in lengths]
    error = math.sqrt(variance(shifts) / len(shifts))
    return not error or bool(stdtr(len(shifts) - 1, mean(shifts) / error) <= alpha)


def _phrase(name: str, lengths: LogLengths) -> str:
    ours, theirs = (math.expm1(median(side)) for side in zip(*lengths, strict=True))
    return f"a median of {ours:,.0f} output tokens against {theirs:,.0f} in {name}"
