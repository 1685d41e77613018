"""Would a standard client read each reply as we do? Ours bears with more than most."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytest_eai.records.faults import NoteCode
from pytest_eai.records.reply import Reply
from pytest_eai.stages.scan import rates
from pytest_eai.stages.scan.asking import Asker, Outcome
from pytest_eai.stages.scan.follow_up import Found, cost
from pytest_eai.stages.scan.misses import Miss, Strength

PROBE = "reply format"
_FEWEST = 2  # replies
_A_THOUGHT = 32  # tokens
_TAGGED = r"\A(<think>|<\|\w+\|>)|(</think>|<\|\w+\|>)\Z"
_FINISH_REASONS = ("stop", "length", "tool_calls", "content_filter")
_WORDS: dict[str, tuple[NoteCode, str]] = {
    "no-id": ("tool-arguments", "a call has no id, so a client cannot send its result back"),
    "no-index": ("tool-arguments", "a streamed call has no index to join its pieces by"),
    "index-gap": ("tool-arguments", "streamed calls are not numbered 0, 1 and so on"),
    "no-type": ("tool-arguments", "a call has no type, so a client cannot send it back as it came"),
    "other-choice": ("empty-answer", "part of a reply comes under a choice that was not asked for"),
    "no-role": ("garbled-output", "the reply has no role, so a client cannot send it back"),
    "odd-finish": ("garbled-output", "the finish reason is none that the API defines"),
    "id-changes": ("tool-arguments", "the pieces of one streamed call have different ids"),
    "name-repeats": ("tool-arguments", "a streamed call repeats its name, which clients join up"),
    "arguments-not-text": ("tool-arguments", "a call's arguments are not a string of JSON"),
    "name-blanked": ("tool-arguments", "a streamed call's name is followed by an empty one"),
    "content-not-text": ("garbled-output", "the content is a list of parts, and not a string"),
    "blank-arguments": ("tool-arguments", "a call's arguments are blank, which is not JSON"),
    "no-calls": ("tool-arguments", "the finish reason is tool_calls, and the reply has no call"),
    "early-finish": ("garbled-output", "a stream goes on after its finish reason"),
    "no-finish": ("garbled-output", "the reply has no finish reason, so a cut would not show"),
    "tagged-thought": ("token-leak", "the reasoning opens or ends with a tag or a special token"),
    "thought-again": ("token-leak", "the reasoning comes in its field, and again in the answer"),
    "bare-tag": ("token-leak", "the answer opens with a think tag that holds no reasoning"),
    "unshown": ("short-reasoning", "reasoning is counted but does not arrive, as it mostly does"),
}


def findings(first: Sequence[Outcome], asker: Asker) -> Iterator[Found]:
    """Finds each way in which chat replies break their format. Many servers have always had some,
    so these fail only a deploy whose reference is free of them."""
    endpoint = asker.client.endpoint
    replies = {each: reply for each in first if (reply := each.exchange.reply) and not each.misses}
    shows_reasoning = 2 * sum(bool(reply.reasoning) for reply in replies.values()) > len(replies)
    by_sign = defaultdict(list)
    for outcome, reply in replies.items() if endpoint.api == "chat" else ():
        for sign in _signs(reply, shows_reasoning):
            by_sign[sign].append(outcome)
    for sign, outcomes in by_sign.items():
        if len(outcomes) >= _FEWEST:
            code, what = _WORDS[sign]
            miss = Miss(
                code, sign, Strength.PROOF, what, rare=True, tolerated=endpoint.hosted, probe=PROBE
            )
            found = Found(miss, sorted(outcomes, key=cost), repeatable=False)
            found.misses, found.tries = len(outcomes), len(first)
            rates.find_triggers(found, first)
            yield found


def _signs(reply: Reply, shows_reasoning: bool) -> list[str]:
    thought = reply.usage.reasoning_tokens or 0
    seen = {
        "no-calls": reply.finish_reason == "tool_calls" and not reply.tool_calls,
        "no-finish": reply.finish_reason is None,
        "odd-finish": reply.finish_reason not in (None, *_FINISH_REASONS),
        "tagged-thought": re.search(_TAGGED, reply.reasoning.strip()),
        "thought-again": reply.inline_reasoning and reply.reasoning_field,
        "unshown": shows_reasoning and thought > _A_THOUGHT and not reply.reasoning,
    }
    return [] if reply.cut else [*reply.quirks, *filter(seen.get, seen)]
