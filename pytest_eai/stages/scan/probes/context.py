"""Recall and reported prompt tokens, at growing lengths."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pytest_eai.diagnosis.reply_faults import counted_output
from pytest_eai.records.faults import NoteCode
from pytest_eai.records.reply import Reply
from pytest_eai.records.values import CHARS_PER_TOKEN
from pytest_eai.stages.scan import prompts
from pytest_eai.stages.scan.asking import Asker, Case, Codes, Outcome
from pytest_eai.stages.scan.client import Question
from pytest_eai.stages.scan.misses import Miss, Strength, quoted, small_window

RECALL = "recall"
PROMPT_TOKENS = "prompt tokens"
ROOM_TO_ANSWER = 1024  # tokens of the window that the longest prompt leaves
_GROWTH = 4
_SHORTEST = 100  # tokens of filler that are enough to learn the tokenizer's rate
_LOOSEST_RATE = 1 / 8  # tokens a character: no tokenizer packs plain English tighter
_CLIPPED = 0.8  # of the growth that the rate predicts
_WHOLE = 0.97
_AIM = 0.98  # of a length, so that our own estimate never passes what the suite needs


@dataclass(frozen=True)
class Ladder:
    """Sizes each prompt by what the endpoint counted for the shorter ones."""

    rungs: tuple[tuple[int, int], ...] = ()  # characters, and tokens as the endpoint counted them

    @property
    def rate(self) -> float | None:
        if len(self.rungs) < 2:
            return None
        (first_chars, first), (last_chars, last) = self.rungs[0], self.rungs[-1]
        return max(_LOOSEST_RATE, (last - first) / max(1, last_chars - first_chars))

    def filler_for(self, tokens: int) -> int:
        bare = len(prompts.recall("AB000000", 0))
        if self.rate is None:
            return max(0, tokens * CHARS_PER_TOKEN - bare)
        chars, counted = self.rungs[-1]
        return max(0, chars - bare + int((_AIM * tokens - counted) / self.rate))

    def expected(self, chars: int) -> tuple[int, int]:
        """Gives the tokens that a prompt should come to, and the fewest that show no clipping."""
        if not self.rungs or chars <= self.rungs[-1][0]:
            return 0, 0
        added, counted = chars - self.rungs[-1][0], self.rungs[-1][1]
        least = added * (_CLIPPED * self.rate if self.rate else _LOOSEST_RATE)
        return counted + round(added * (self.rate or 1 / CHARS_PER_TOKEN)), counted + int(least)

    def is_placeholder(self, counted: int | None) -> bool:
        """Says whether a count is a constant. No window ends at the size of the bare prompt."""
        return len(self.rungs) == 1 and counted == self.rungs[0][1]


@dataclass(frozen=True)
class Recall(Case):
    ladder: Ladder = Ladder()
    is_basic, needs = True, "length"
    built_in = "in recall", "streamed"

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        code, length = codes(), self.length
        text = prompts.recall(code, self.ladder.filler_for(length))
        exchange, reply = await asker.ask(Question(prompts.said(text)))
        likely, least = self.ladder.expected(len(text))
        counted, is_recalled = reply.usage.prompt_tokens, code in reply.content
        tokens = max(likely, counted or 0) or length
        detail = f"prompts of up to {counted if counted and counted > least else length:,} tokens"
        is_true = not (is_recalled and self.ladder.is_placeholder(counted))
        if counted and is_true and counted < least:
            what = f"the prompt is silently cut: of about {likely:,} tokens sent, only "
            what += f"{counted:,} were counted by the server"
            clipped = Miss("context-truncated", "clipped", Strength.PROOF, what, certain=True)
            found = [replace(clipped, tokens=counted, probe=PROMPT_TOKENS)]
            if not is_recalled:
                what = f"the first line of a prompt of about {likely:,} tokens is lost"
                found.append(replace(clipped, sign="start-lost", what=what, tokens=counted))
            return Outcome(self, exchange, found, detail)
        if is_recalled:
            return Outcome(self, exchange, detail=detail)
        if reply.cut and not reply.content.strip():
            return Outcome(self, exchange, _no_room(asker, reply, length), inconclusive=True)
        what = f"in a prompt of about {tokens:,} tokens, the model could not repeat a code "
        what += f"from the first line. It answered {quoted(reply.content)}"
        is_all_there = counted and self.ladder.rate and counted >= _WHOLE * likely
        fault: NoteCode = "garbled-output" if is_all_there else "context-truncated"
        miss = Miss(fault, "not-recalled", Strength.SLIP, what, tokens=length or tokens)
        return Outcome(self, exchange, [replace(miss, may_be_sound=length > asker.needed_tokens)])

    def simpler(self, miss: Miss) -> Iterator[tuple[str, Case]]:
        return iter(()) if miss.certain and miss.sign != "window" else super().simpler(miss)

    def triggers(self, miss: Miss) -> list[str]:
        return [] if miss.certain or miss.sign == "not-recalled" else super().triggers(miss)


def _no_room(asker: Asker, reply: Reply, length: int) -> list[Miss]:
    """Finds a window that leaves less room to answer than we do. A model may think past both."""
    written = counted_output(reply) or 0
    if not asker.fills_window(reply) or 2 * written > ROOM_TO_ANSWER:
        return []
    what = f"at about {length:,} tokens, the window leaves no room for an answer"
    return [small_window(what, length, may_be_sound=length > asker.needed_tokens)]


def lengths(longest: int) -> list[int]:
    """Lists rising lengths, from a prompt with no filler, which shows the template's tokens."""
    rising = [max(longest, _SHORTEST)]
    while rising[0] // _GROWTH >= _SHORTEST:
        rising.insert(0, rising[0] // _GROWTH)
    return [0, *rising]
