"""A reply's raw `logprobs` entries, lined up with its text, and the ways in which servers' values
are known not to be the model's."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_eai.records.reply import Reply
from pytest_eai.stages.drift.prompts import REASONING_TOKENS

MOST_ENTRIES = REASONING_TOKENS  # a server may ignore the output limit
REPLACEMENT = "\ufffd"
PLACEHOLDER = -9000.0  # servers write -9999, or less, where they have no value
UNCERTAIN = math.log(0.95)
FEWEST_UNCERTAIN = 10
OPENING_CHARS = 12
# Rounding to bfloat16 can lift a value just over 0, and a sum just over 1.
ROUNDING = 0.05


class MalformedEntry(ValueError):
    """An entry of `logprobs.content` is not a token with its log-probability."""


@dataclass(frozen=True)
class Candidate:
    token: bytes  # empty for a special token or part of a character: servers spell those apart
    logprob: float


@dataclass(frozen=True)
class Entry:
    chosen: Candidate
    listed: tuple[Candidate, ...]  # the likeliest first

    @property
    def blank(self) -> bool:
        """It holds no distribution: nothing is listed, or only the chosen token, at exactly 0."""
        rivals = (c for c in self.listed if c != self.chosen and c.logprob > PLACEHOLDER)
        return not self.listed or (self.chosen.logprob == 0 and not any(rivals))

    @property
    def unlisted(self) -> bool:
        """The chosen token is missing from a list that its value would put it in."""
        if any(candidate.token == self.chosen.token for candidate in self.listed):
            return False
        return bool(self.listed) and self.chosen.logprob > self.listed[-1].logprob


@dataclass(frozen=True)
class Reading:
    reply: Reply
    entries: tuple[Entry, ...]  # as the server gave them
    aligned: tuple[Entry, ...]  # those that spell the reply's opening, with no gap
    lost: bool  # the entries stop spelling the reply within its first words


def reply_text(reply: Reply) -> str:
    return squeeze(reply.reasoning + reply.content)


def read_entries(reply: Reply) -> Reading:
    try:
        entries = tuple(_entry(raw) for raw in (reply.logprobs or ())[:MOST_ENTRIES])
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise MalformedEntry from error
    aligned, rest = _align(entries, reply)
    # Servers drop or merge the entries of a character that takes several tokens.
    lost = len(aligned) < 4 and len(rest) > 8 and rest[:8].isascii()
    return Reading(reply, entries, tuple(aligned), lost)


def _entry(raw: Any) -> Entry:
    # A server may list the chosen token a second time.
    listed = dict.fromkeys(_candidate(other) for other in raw.get("top_logprobs") or ())
    return Entry(_candidate(raw), tuple(sorted(listed, key=lambda c: -c.logprob)))


def _candidate(raw: Any) -> Candidate:
    # JSON has no minus infinity, so some servers write null.
    logprob = -math.inf if raw["logprob"] is None else raw["logprob"] + 0.0
    if math.isnan(logprob):
        raise ValueError("not a number")
    given = raw.get("bytes")
    token = bytes(list(given)) if given else raw["token"].encode(errors="surrogatepass")
    return Candidate(b"" if REPLACEMENT in token.decode(errors="replace") else token, logprob)


def _align(entries: Sequence[Entry], reply: Reply) -> tuple[list[Entry], str]:
    """The entries that spell the reasoning and then the answer, and the text left unspelt.

    Markup before either part is passed over, since only some servers report it.
    """
    rest = reply_text(reply)
    part_lengths = {len(rest), len(squeeze(reply.content))}
    aligned = []
    for entry in entries:
        piece = squeeze(entry.chosen.token.decode())
        between_parts = len(rest) in part_lengths
        if not rest or (not entry.chosen.token and not rest[0].isascii()):
            break
        if between_parts and not (piece and rest.startswith(piece)):
            continue
        merged_character = entry.unlisted and not piece.isascii()
        if not entry.chosen.token or merged_character or not rest.startswith(piece):
            break
        aligned.append(entry)
        rest = rest[len(piece) :]
    return aligned, rest


def squeeze(text: str) -> str:
    """Parsers trim a reply's parts in different ways."""
    return "".join(text.split())


def distrust(readings: Sequence[Reading]) -> str | None:
    """Why these values must not be used, or None. The more telling reasons are tried first."""
    given = [reading for reading in readings if reading.entries]
    if len(given) * 2 <= len(readings):
        if any(reading.reply.has_reasoning for reading in readings):
            return "it returned no log-probabilities, perhaps because of its reasoning parser"
        return "it returned no log-probabilities"
    return _bad_values(given) or _bad_tokens(given) or _too_certain(given)


def _bad_values(readings: Sequence[Reading]) -> str | None:
    entries = [entry for reading in readings for entry in reading.entries]
    later = [entry for reading in readings for entry in reading.entries[1:]]
    if any(entry.chosen.logprob <= PLACEHOLDER for entry in entries):
        return "a chosen token has a placeholder, such as -9999, for its log-probability"
    if all(entry.chosen.logprob == 0 for entry in entries):
        return (
            "every log-probability is 0.0, as under speculative decoding, "
            "or when values are taken after temperature"
        )
    if all(entry.chosen.logprob == 0 for entry in later):
        return "only the first token has a real log-probability, as under speculative decoding"
    if not any(entry.listed for entry in entries):
        return "it lists no alternatives (top_logprobs) for its tokens"
    masses = [_mass(entry) for entry in entries if entry.chosen.logprob != 0]
    if max(masses) > 1 + ROUNDING or statistics.median(masses) < 0.01:
        return "the values do not add up as probabilities: they may be raw logits"
    if _share(entry.blank for entry in entries) > 0.1:
        return "many tokens come without alternatives, as under speculative decoding"
    return None


def _bad_tokens(readings: Sequence[Reading]) -> str | None:
    if _share(_reasoning_left_out(reading) for reading in readings) > 0.5:
        return "its log-probabilities leave out the reasoning tokens"
    if _share(reading.lost for reading in readings) > 0.25:
        return "the tokens in its log-probabilities do not spell its replies"
    unlisted = _share(entry.unlisted for reading in readings for entry in reading.aligned)
    if unlisted > 0.1 or _share(_grouped(reading) for reading in readings) > 0.5:
        return "its log-probabilities are for groups of tokens, not single ones"
    return None


def _too_certain(readings: Sequence[Reading]) -> str | None:
    aligned = (entry for reading in readings for entry in reading.aligned if entry.listed)
    if sum(entry.listed[0].logprob < UNCERTAIN for entry in aligned) < FEWEST_UNCERTAIN:
        return "almost every token is certain, as when values are taken after temperature"
    return None


def _mass(entry: Entry) -> float:
    values = [candidate.logprob for candidate in entry.listed or [entry.chosen]]
    return sum(math.exp(min(value, 1.0)) for value in values)


def _reasoning_left_out(reading: Reading) -> bool:
    shown = squeeze(reading.reply.reasoning)
    spelt = squeeze(b"".join(entry.chosen.token for entry in reading.entries).decode())
    return reading.reply.has_reasoning and not (shown and shown[:OPENING_CHARS] in spelt)


def _grouped(reading: Reading) -> bool:
    """Far fewer entries than tokens, yet they hold the whole text."""
    written = reading.reply.usage.completion_tokens or 0
    spelt = sum(len(entry.chosen.token) for entry in reading.entries)
    return spelt >= len(reply_text(reading.reply)) and len(reading.entries) < 0.6 * written


def _share(flags: Iterable[bool]) -> float:
    return statistics.fmean(list(flags) or [False])
