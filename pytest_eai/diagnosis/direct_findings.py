"""Findings that need no comparison: errors, copies, fallbacks and the user's own note."""

from collections.abc import Iterator, Sequence

from pytest_eai.diagnosis.findings import Finding, how_often
from pytest_eai.records.reply import Cause
from pytest_eai.records.run import Measurement
from pytest_eai.records.settings import Fallback
from pytest_eai.records.words import commonest, counted, listed, sentence
from pytest_eai.scoring.pairing import Pairing

_ERROR_REMEDIES: dict[Cause | None, str] = {
    "rate-limit": "Lower --eai-concurrency, or raise the key's rate limit.",
    "server-error": "Look in the server's log, and try a lower --eai-concurrency.",
    "connection": "Check the network, and the timeouts of any proxy in between.",
    "cut-stream": "Check the timeouts of any proxy in between, and the server's log.",
    "stall": "Look for an overloaded server, or raise stall_timeout.",
}
_FALLBACK_REMEDY = "Let the server accept it, so that it is measured as the reference is."
_STREAM_REMEDY = "Long replies may then run into a proxy's timeout: allow streaming."


def error_findings(measurement: Measurement, pairings: Sequence[Pairing]) -> Iterator[Finding]:
    errored = [r for pairing in pairings for r in pairing.own.results if r.outcome == "errored"]
    if errored:
        usual = sentence(commonest(result.problem or result.cause or "" for result in errored))
        causes = [result.cause for result in errored]
        yield Finding(
            "errors",
            f"{counted(len(errored), 'attempt')} got no usable reply: "
            f"{how_often(pairings, errored, None)}." + (f" Most often: {usual}" if usual else ""),
            _ERROR_REMEDIES.get(max(dict.fromkeys(causes), key=causes.count), ""),
            errored,
        )
    if measurement.given_up:
        yield Finding("errors", sentence(f"It was given up: {measurement.stopped}"))


def copy_findings(pairings: Sequence[Pairing]) -> Iterator[Finding]:
    """A few copies are normal for a task that leaves the model little to choose."""
    cached = [pairing.own for pairing in pairings if _copies_stand_out(pairing)]
    if cached:
        counts = (f"{len(s.copies):,} of {s.long_replies:,} in {s.info.name}" for s in cached)
        yield Finding(
            "identical-repeats",
            f"Long replies are word for word the same from repeat to repeat: {listed(counts)}.",
            "Turn off response caching, and check that the temperature is not forced to 0.",
            [attempt for scored in cached for attempt in scored.copies],
            effect="none",
        )


def setting_findings(measurement: Measurement, pairings: Sequence[Pairing]) -> Iterator[Finding]:
    fallbacks = measurement.settings.fallbacks if measurement.settings else ()
    for fallback in fallbacks:
        if fallback.setting == "streaming":
            yield Finding("no-streaming", _refusal(fallback), _STREAM_REMEDY)
        else:
            yield Finding("parameter-fallback", _refusal(fallback), _FALLBACK_REMEDY)
    whole = [r for p in pairings for r in p.own.results if "unstreamed" in r.evidence.signs]
    if whole:
        evidence = (
            f"A stream is asked for and a whole reply comes in {how_often(pairings, whole, None)}."
        )
        yield Finding("no-streaming", evidence, _STREAM_REMEDY, whole, effect="none")


def _copies_stand_out(pairing: Pairing) -> bool:
    scored, reference = pairing.own, pairing.reference
    if scored.mostly_copies:
        return True
    usual = len(reference.copies) / max(1, reference.long_replies) if reference else 0
    return len(scored.copies) >= max(6, (2 * usual + 0.1) * scored.long_replies)


def _refusal(fallback: Fallback) -> str:
    words = f' ("{fallback.refusal.rstrip(".")}")' if fallback.refusal else ""
    change = f"{fallback.used} instead of {fallback.wanted}"
    return f'After a refusal{words}, the setting "{fallback.setting}" is {change}.'
