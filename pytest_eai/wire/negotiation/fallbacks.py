"""The settings that an endpoint may refuse, and what each can fall back to."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pytest_eai.records.settings import OTHER_SAMPLING, Fallback, Settings

OUTPUT = "output tokens"
SWITCH = "reasoning switch"

_HIGHEST = ("max", "xhigh", "high")
_EFFORTS = (*_HIGHEST, "medium", "low", None)
_REPLAYS = ("same", "reasoning_content", "reasoning", "none")


@dataclass(frozen=True)
class FallbackRule:
    field: str  # of Settings
    named_by: str  # a pattern for the words that may mean it. They are a hint, and prove nothing
    below: Callable[[Any], Sequence[Any]]  # what can follow a value, the closest first
    # Its name in a Fallback. None for a mere spelling.
    setting: str | None = None
    # What would serve the method better than any of those, if a refusal offers it.
    above: Callable[[Any], Sequence[str]] = lambda _: ()

    def value(self, settings: Settings) -> Any:
        return getattr(settings, self.field)

    def turned(self, settings: Settings, value: Any) -> Settings:
        return replace(settings, **{self.field: value})

    def steps(self, settings: Settings) -> list[Settings]:
        return [self.turned(settings, value) for value in self.below(self.value(settings))]

    def offered_steps(self, settings: Settings, words: str) -> list[Settings]:
        offered = re.findall(r"\w+", words.lower())
        values = self.above(self.value(settings))
        return [self.turned(settings, value) for value in values if value in offered]

    def is_named_in(self, words: str) -> bool:
        return re.search(self.named_by, words, re.IGNORECASE) is not None

    def fallback(self, wanted: Settings, used: Settings, refusal: str) -> Fallback | None:
        if self.setting is None:
            return None
        before, after = self._shown(wanted), self._shown(used)
        return Fallback(self.setting, before, after, refusal) if before != after else None

    def _shown(self, settings: Settings) -> str:
        sent = self.value(settings) not in ({}, "none", None)
        return settings.shown().get(self.setting or "", "sent" if sent else "not sent")


def _down_to(last: object) -> Callable[[Any], Sequence[Any]]:
    return lambda value: [] if value == last else [last]


def _ladder(*values: object) -> Callable[[Any], Sequence[Any]]:
    return lambda value: values[values.index(value) + 1 :] if value in values else values[-1:]


def _higher_efforts(effort: object) -> Sequence[str]:
    """These stand for a model's highest mode, whatever its server calls that."""
    return _HIGHEST[: _HIGHEST.index(effort)] if effort in _HIGHEST else ()


STREAM = FallbackRule("stream", r"\bstream(?!_options)", _down_to(False), "streaming")
SPELLING = FallbackRule(
    "output_field", "max_(?:completion_)?tokens", _down_to("max_completion_tokens")
)
REPLAY = FallbackRule(
    "replay_field",
    r"reasoning_(?:content|details|text)|passed back|messages\W.{0,40}reasoning"
    r"|signature|encrypted|redacted_thinking|thinking.? block|type .?reasoning",
    _ladder(*_REPLAYS),
    "reasoning replay",
)
# No server needs these, so a request without any of them is the likeliest to be accepted.
OPTIONAL = (
    FallbackRule(
        "reasoning_effort",
        r"effort|output_config|reasoning(?!_[cdt])|thinking|harmony|unknown variant|\bx?high\b",
        _ladder(*_EFFORTS),
        "reasoning_effort",
        _higher_efforts,
    ),
    FallbackRule("reasoning_switch", "thinking|chat_template_kwargs", _down_to({}), SWITCH),
    FallbackRule("temperature", "temperature", _down_to(None), "temperature"),
    *(
        FallbackRule(name, name.replace("_", "[_ ]"), _down_to(None), name)
        for name in ("top_p", *OTHER_SAMPLING)
    ),
    FallbackRule(
        "strict", "strict|additionalProperties|invalid schema", _down_to(False), "strict tools"
    ),
    FallbackRule("tool_choice", "tool[_ ]choice", _down_to(False), "tool_choice"),
    FallbackRule("stream_options", "stream_options|include_usage", _down_to(False)),
)
# The dearest first. Where two settings exclude each other, the earlier one is kept.
VALUED = (*OPTIONAL[:-1], STREAM, OPTIONAL[-1])
FALLBACK_RULES = (*VALUED, REPLAY, SPELLING)


def with_fallback(settings: Settings, fallback: Fallback | None) -> Settings:
    """A setting has one Fallback, from what was first wanted to what is used now."""
    if fallback is None:
        return settings
    fallbacks = {known.setting: known for known in settings.fallbacks}
    first = fallbacks.get(fallback.setting, fallback)
    fallbacks[fallback.setting] = replace(fallback, wanted=first.wanted)
    return replace(settings, fallbacks=tuple(fallbacks.values()))


def merge_settings(current: Settings, learned: Settings) -> Settings:
    """Fold one slot's later fallbacks into the shared settings. None is ever undone."""
    result = current
    taken: set[str | None] = set()
    for rule in FALLBACK_RULES:
        if _is_later(rule, current, learned):
            result = rule.turned(result, rule.value(learned))
            taken.add(rule.setting)
    outputs = (current.max_output_tokens, learned.max_output_tokens)
    output = None if None in outputs else min(filter(None, outputs))
    if output != current.max_output_tokens:
        taken.add(OUTPUT)
    for fallback in learned.fallbacks:
        if fallback.setting in taken:
            result = with_fallback(result, fallback)
    windows = filter(None, (current.context_window, learned.context_window))
    return replace(result, max_output_tokens=output, context_window=min(windows, default=None))


def _is_later(rule: FallbackRule, current: Settings, learned: Settings) -> bool:
    ours, theirs = rule.value(current), rule.value(learned)
    if theirs in rule.above(ours) or ours in rule.above(theirs):
        # Either may have led to the other. Only the one that was fallen back to has a record.
        fell = [rule.setting in {f.setting for f in s.fallbacks} for s in (current, learned)]
        if fell[0] != fell[1]:
            return fell[1]
    return theirs in rule.below(ours)


def cannot_stream(settings: Settings) -> bool:
    return any(each.setting == STREAM.setting for each in settings.fallbacks)
