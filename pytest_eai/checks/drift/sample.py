"""Boils the probe's replies down to a sample that is small enough to keep in a repository."""

import math
from dataclasses import replace

from pytest_eai.checks.drift.logprob_entries import Entry, MalformedEntry, read_entries, reply_text
from pytest_eai.checks.drift.logprob_faults import distrust
from pytest_eai.checks.drift.prompts import PROBE_ID, PROMPTS
from pytest_eai.records.drift import DriftSample, ProbeReply, Step
from pytest_eai.records.reply import Reply
from pytest_eai.records.values import digest

ALTERNATIVES = 5
TIE = 0.02  # log-probabilities this close may be equal but for rounding
NEGLIGIBLE = 1e-4  # an alternative less likely than this is not worth its place in a file


def shows_reasoning(reply: Reply) -> bool:
    spent_unseen = reply.cut and not reply.content.strip()
    return bool(reply.reasoning.strip() or reply.usage.reasoning_tokens or spent_unseen)


def read_sample(replies: dict[str, Reply]) -> DriftSample:
    """What is worth keeping of the replies, which are given by prompt id."""
    ordered = {prompt.id: replies[prompt.id] for prompt in PROMPTS if prompt.id in replies}
    sample = DriftSample(
        PROBE_ID,
        replies=tuple(_without_steps(prompt, reply) for prompt, reply in ordered.items()),
        asked=len(PROMPTS),
        reasons=sum(map(shows_reasoning, ordered.values())) * 2 > len(ordered),
    )
    try:
        readings = [read_entries(reply) for reply in ordered.values()]
    except MalformedEntry:
        return replace(sample, problem="its log-probabilities are not in the usual format")
    if problem := distrust(readings):
        return replace(sample, problem=problem)
    listed = max(len(entry.listed) for reading in readings for entry in reading.aligned)
    alternatives = min(listed, ALTERNATIVES)
    with_steps = (
        replace(
            reply,
            steps=tuple(str(_step(entry, alternatives)) for entry in reading.aligned),
            off_top=sum(map(_is_off_top, reading.aligned)),
        )
        for reply, reading in zip(sample.replies, readings, strict=True)
    )
    return replace(sample, replies=tuple(with_steps), alternatives=alternatives)


def _without_steps(prompt: str, reply: Reply) -> ProbeReply:
    calls = [(call.name, call.parsed_arguments()) for call in reply.tool_calls]
    return ProbeReply(prompt, digest([reply_text(reply), calls])[:12], reply.usage.prompt_tokens)


def _step(entry: Entry, alternatives: int) -> Step:
    listed = () if entry.blank else entry.listed[:alternatives]
    chances = ((c.token, math.exp(min(c.logprob, 0.0))) for c in listed)
    return Step(entry.chosen.token, tuple(pair for pair in chances if pair[1] >= NEGLIGIBLE))


def _is_off_top(entry: Entry) -> bool:
    return bool(entry.listed) and entry.listed[0].logprob - entry.chosen.logprob > TIE
