"""The cases of a scan. The same seed gives the same ones at every endpoint."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import TypeVar

from hypothesis import strategies as st

from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan import grammars, prompts, rewrites, values
from pytest_eai.stages.scan.asking import Case, Value
from pytest_eai.stages.scan.generate import covering, draw
from pytest_eai.stages.scan.probes import counts
from pytest_eai.stages.scan.probes.calls import DictatedJson, Dictation, Repetition, values_in
from pytest_eai.stages.scan.probes.constraints import CallsBesideFormat, Chosen, Formatted, OneCall
from pytest_eai.stages.scan.probes.copying import Copy, WholeAnswer
from pytest_eai.stages.scan.probes.output import CutCall, LongOutput, LowLimit
from pytest_eai.stages.scan.probes.parts import Cached, Parts
from pytest_eai.stages.scan.probes.reasoning import BESIDE, Effort, ReasonsBeside
from pytest_eai.stages.scan.probes.sampling import (
    Greedy,
    Overpowered,
    Stops,
    StopsInThought,
    Varies,
)
from pytest_eai.stages.scan.shapes import (
    COMMON,
    DRAWN,
    EQUIVALENT,
    FEATURES,
    RARE_VALUES,
    STRETCHES,
    Shape,
)

T = TypeVar("T")

LOAD = "load"
_STREAMED = {"stream": "on"}
_SPEAKERS, _GREEDY = {"speakers": "on"}, {"sampling": "greedy"}
_AGENT = {"system": "one", "tools": "many", "history": "finished"}
_BUSY = {**_AGENT, "history": "open", "content": "parts", "stop": "unmet", "sampling": "greedy"}
_THINKING = ("", "lower", "off")  # dictated calls are many enough to compare the other efforts
_MODES: tuple[Shape, ...] = ({}, _STREAMED)
_SHORT_PREFIX = 300  # tokens. Caches keep blocks of up to 256
_ROOM_FOR_A_CROWD = 30_000  # tokens of prompt, a tenth of which holds dozens of tools
_BIAS = {"1000": 100}  # towards any one token
_FILE_LINES = 280
_KEYED = Value("an object with odd keys", grammars.ODD_KEYS, {"type": "object"}, is_hard=True)
_DRAWS = 4  # of each kind of value


@dataclass(frozen=True)
class Plan:
    first: tuple[Case, ...]
    after_reasoning: tuple[Case, ...]  # they need to know how the plain request is thought about
    easy: tuple[Case, ...]  # to send alone and in a burst
    alone: tuple[Case, ...]  # to send last, when all else may have broken the server


def _levels(*names: str, **some: Sequence[str]) -> dict[str, Sequence[str]]:
    """Gives all the levels of `names`, and only the given ones of `some`."""
    return {name: ("", *FEATURES[name]) for name in names} | some


class _Values:
    def __init__(self, kinds: Mapping[str, values.ValueKind], seed: int) -> None:
        strategy = st.fixed_dictionaries({name: kind.values for name, kind in kinds.items()})
        # hypothesis starts with the simplest of each, so that comes last.
        drawn = draw(strategy, _DRAWS, seed)[::-1]
        self._next = {
            name: itertools.cycle([Value(name, each[name], kind.schema) for each in drawn])
            for name, kind in kinds.items()
        }

    def of(self, *kinds: str) -> tuple[Value, ...]:
        return tuple(next(self._next[kind]) for kind in kinds)


def _in_turn(seed: int) -> Iterator[Shape]:
    """Gives streamed and unstreamed by turns, for the cases that are sent only one way."""
    return itertools.cycle(_MODES[:: 1 if seed % 2 else -1])


def _packs(items: Sequence[T], most: int) -> list[tuple[T, ...]]:
    """Splits items into the fewest packs, of about one size."""
    count = -(-len(items) // most)
    return [
        tuple(items[len(items) * n // count : len(items) * (n + 1) // count]) for n in range(count)
    ]


_PLANNING = threading.Lock()


def shared_plan(seed: int) -> Plan:
    """Plans once for the threads of all endpoints. A draw changes hypothesis's global state."""
    with _PLANNING:
        return plan_for(seed)


@cache
def plan_for(seed: int) -> Plan:
    arguments = _Values(values.ORDINARY | values.RARE, seed)
    strings = values.TEXTS | values.RARE_TEXTS | values.EDGES
    texts = _Values({k: values.ValueKind(prompts.STRING, v) for k, v in strings.items()}, seed)
    first = [
        *_parts(seed),
        *_calls(seed, arguments),
        *_copies(seed, texts),
        *_constraints(seed),
        *_settings(),
        *_drawn(seed, arguments, texts),
        *_drawn_apart(seed),
        *_equivalent(seed, arguments, texts),
        *_unusual(seed, arguments, texts),
    ]
    easy: list[Case] = []
    # A batch is a mix, and one kind of request may spoil another.
    for shape in (
        *(_STREAMED, {}, {**_STREAMED, "sampling": "greedy"}, {"system": "one"}),
        *({**_STREAMED, "prefix": "shared"}, {"prefix": "shared", "thinking": "off"}),
    ):
        easy += [Copy(LOAD, shape, given=texts.of(values.EASY_TEXT)) for _ in range(2)]
        easy.append(Dictation(LOAD, shape, given=arguments.of(values.PLAIN)))
        level = "object" if "prefix" in shape else "flat"
        easy.append(Formatted(LOAD, {**shape, "format": level}))
    long = Copy(LOAD, _STREAMED, given=arguments.of(values.LONG))  # few replies ever run alone
    return Plan(tuple(first), tuple(_beside_reasoning(seed)), tuple(easy), (easy[0], long))


def long_outputs(tokens: int) -> list[Case]:
    shapes = ({**_STREAMED, **_AGENT, "limit": "none"}, _AGENT)
    return [LongOutput("long output", shape, tokens) for shape in shapes]


def long_prompts(longest: int) -> list[Case]:
    """Gives cases of up to `longest` tokens, in each place where a long text may stand."""

    def sized(share: float, **shape: str) -> Shape:
        return {**shape, "length": str(int(longest * share))}

    probe = "long prompts"
    lines = (Value("code", "def total(x):\n    return [x, 'a', 4110]"),)
    crowded = sized(0.9, crowd="on") if longest >= _ROOM_FOR_A_CROWD else sized(0.5)
    agent = {**crowded, **_STREAMED, "system": "one", "history": "finished"}
    return [
        Parts(probe, sized(0.9, place="turns", system="one", stream="on")),
        Parts(probe, sized(0.25, place="result", stream="on")),
        Parts(probe, sized(0.25, place="system")),
        Parts(probe, sized(0.25, place="tools")),
        Copy(probe, sized(0.9, thinking="off"), given=lines),
        Dictation(probe, agent, given=(Value("lines of code", lines[0].value),)),
    ]


def large_calls(longest: int, tokens: int) -> list[Case]:
    """Gives a call that writes a whole file, if there is room and time for so many tokens."""
    lines = (f"    total_{n} = read(row, {n * 7})  # in whole units" for n in range(_FILE_LINES))
    file = Value("a whole file", "\n".join(lines), is_hard=True)
    is_affordable = longest >= _ROOM_FOR_A_CROWD and tokens >= 15 * _FILE_LINES
    return [Dictation("long prompts", _STREAMED, given=(file,))] * is_affordable


def prefixes(longest: int) -> list[Case]:
    return [
        Cached("prefix cache", {**shape, "length": str(max(_SHORT_PREFIX, int(longest * share)))})
        for share, shape in (
            (0.55, _STREAMED),
            (0.06, {"place": "system", "tools": "one"}),
            (0.03, {}),
            (0.03, {"place": "turns", **_STREAMED}),
            (0.03, {"place": "result"}),
        )
    ]


def token_counts() -> list[Case]:
    return [counts.Count(counts.PROBE, {}, name) for name in counts.PROMPTS]


def _parts(seed: int) -> Iterator[Case]:
    levels = _levels(
        *(name for name in COMMON if name not in ("sampling", "stop")),
        "schema",
        "prefill",
        thinking=_THINKING,
        schema=("", "rich"),
    )
    for shape, _ in covering(levels, seed):
        yield Parts("request parts", shape)
    yield Repetition("earlier calls", _STREAMED)


def _calls(seed: int, arguments: _Values) -> Iterator[Case]:
    levels = _levels(
        *("stream", "content", "strict", "thinking", "sampling", "stop", "preamble"),
        *("optional", "ids", "beside"),
        names=("", "long", "reserved", "foreign"),
        calls=("", "two", "three", "same"),
        system=("", "one"),
        history=("", "chat", "finished", "open"),
        replay=("", "own"),
        tools=("", "many"),
        choice=("", "required", "named"),
    )
    for shape, kinds in covering(levels, seed, list(values.ORDINARY), values_in):
        yield Dictation("dictated calls", shape, given=arguments.of(*kinds))
    for mode, choice in zip(_MODES, ("required", "named"), strict=True):
        yield Dictation("dictated calls", {**mode, "bare": "on"})
        yield Dictation("dictated calls", {**mode, "bare": "on", "choice": choice})
        yield Dictation("dictated calls", {**mode, "bare": "on", "calls": "two"})
        rare = (kind for kind in values.RARE if kind != values.OTHER_TAGS)
        yield Dictation(RARE_VALUES, mode, given=arguments.of(*rare))


def _copies(seed: int, texts: _Values) -> Iterator[Case]:
    levels = _levels(
        *("stream", "content", "sampling", "stop"),
        thinking=_THINKING,
        system=("", "one"),
        history=("", "chat", "finished", "open"),
        tools=("", "many"),
    )
    for shape, kinds in covering(levels, seed, list(values.TEXTS), lambda shape: 3):
        yield Copy("copied text", shape, given=texts.of(*kinds))
    for mode in _MODES:
        rare = (kind for kind in values.RARE_TEXTS if kind not in values.SENT_APART)
        yield Copy(RARE_VALUES, {**mode, "tools": "one"}, given=texts.of(*rare))


def _drawn(seed: int, arguments: _Values, texts: _Values) -> Iterator[Case]:
    """Sends one pool through every channel. What is hard goes apart, so that it hides nothing."""
    kinds = grammars.EASY | grammars.HARD | grammars.KEYWORDS | grammars.TYPED
    drawn = draw(st.fixed_dictionaries(kinds), 2, seed)[-1]
    of = partial(_values_of, drawn)
    easy, hard, keywords = (
        of(grammars.EASY, False),
        of(grammars.HARD, True),
        of(grammars.KEYWORDS, True),
    )
    # These are easy only in the channel that they were written for, and a few at a time.
    code = _hard(arguments.of(*(kind for kind in values.ORDINARY if kind != values.LONG)))
    prose = _hard(texts.of(*values.TEXTS))
    strings = [each for each in code if isinstance(each.value, str)]
    others = [each for each in code if each not in strings] + of(grammars.TYPED, True)
    typed = (*strings, *others)
    plain = tuple(each for each in typed if "$ref" not in repr(each.schema))
    inner = {f"field_{n}": each for n, each in enumerate(plain)}
    schema = prompts.record({key: each.schema for key, each in inner.items()})
    array = {"type": "array", "items": prompts.STRING}
    nested = [
        Value("values in an object", {key: e.value for key, e in inner.items()}, schema, True),
        Value("strings in an array", [each.value for each in strings], array, True),
    ]
    for mode in _MODES:
        # A fault that needs several features shows where a request has them all, or none.
        for shape in ({"thinking": "off", "tools": "one"}, _BUSY):
            yield Dictation(DRAWN, {**mode, **shape}, given=typed)
            yield Copy(DRAWN, {**mode, **shape}, given=prose)
        yield Dictation(DRAWN, {**mode, "calls": "many"}, given=arguments.of(values.PLAIN))
        yield Dictation(DRAWN, {**mode, "calls": "twin", "names": "odd"}, given=tuple(easy[:6]))
        yield Dictation(DRAWN, mode, given=_hard(arguments.of(values.OTHER_TAGS)))
        yield Copy(DRAWN, {**mode, "tools": "one"}, given=_hard(texts.of(values.OTHER_TAGS)))
        for pack in (easy, [*prose, *keywords], [*hard, *nested]):
            yield Dictation(DRAWN, mode, given=tuple(pack))
        for pack in (easy, strings, hard):
            yield Copy(DRAWN, {**mode, "tools": "one"}, given=tuple(pack))
    modes = _in_turn(seed)
    yield Copy(DRAWN, next(modes), given=_hard(texts.of(values.END_TOKENS)))
    for pack in ([*easy, *prose], strings, hard):
        yield Copy(DRAWN, {**next(modes), "via": "result"}, given=tuple(pack))
    yield Copy(DRAWN, {**next(modes), "via": "json"}, given=(*others, _KEYED))
    for pack, shape in (
        (easy, {"names": "reserved", "optional": "on"}),
        ([*strings, *prose], {"names": "foreign"}),
        (others, {"names": "odd"}),
        (keywords, {}),
        ([*hard, *nested], {}),
    ):
        yield DictatedJson(DRAWN, {**next(modes), **shape}, given=tuple(pack))
    yield Repetition(DRAWN, next(modes), given=plain)
    for few in _packs(keywords, 11):
        yield Formatted(DRAWN, {**next(modes), "format": "flat"}, given=few)
    escaped = Value("a schema with escapes in a pattern", *grammars.ESCAPED_PATTERN, is_hard=True)
    for how, choice in zip(FEATURES["fit"], itertools.cycle(("named", "required"))):
        mode = next(modes)
        yield DictatedJson(DRAWN, {**mode, "fit": how}, given=typed)
        forced = (*typed, escaped) if how == "nullable" else typed
        yield Dictation(DRAWN, {**mode, "fit": how, "choice": choice}, given=forced)
    for n, edge in enumerate(_hard(texts.of(*values.EDGES))):
        for mode in _MODES[n > 2 :]:  # only a stream holds anything back
            yield WholeAnswer(DRAWN, {**mode, "tools": "one"}, given=(edge,))


def _drawn_apart(seed: int) -> Iterator[Case]:
    """Sends what would make the other packs too long, or might hide what they show."""
    drawn = draw(st.fixed_dictionaries(grammars.COMPOSED | grammars.NAMES), 2, seed)[-1]
    texts = draw(st.fixed_dictionaries(values.DOCUMENTS), 2, seed)[-1]
    composed = tuple(_values_of(drawn, grammars.COMPOSED, True))
    names = tuple(_values_of(drawn, grammars.NAMES, True))
    documents = _hard(Value(*each) for each in texts.items())
    for mode in _MODES:
        for pack in (composed, names, (*documents, _KEYED)):
            yield Dictation(DRAWN, mode, given=pack)
        yield Copy(DRAWN, mode, given=documents)
    modes = _in_turn(seed)
    yield Copy(DRAWN, {**next(modes), "via": "result"}, given=documents)
    yield Repetition(DRAWN, next(modes), given=(*names, *documents))
    yield DictatedJson(DRAWN, next(modes), given=(*composed, *names))
    listed = Value("strings in an array", list(texts.values()), {"type": "array"}, True)
    yield DictatedJson(DRAWN, {**next(modes), "format": "object"}, given=(listed, _KEYED))
    for few in _packs(composed, 21):
        yield Formatted(DRAWN, {**next(modes), "format": "flat"}, given=few)
    wide = Value("characters of several bytes", "\U0001f99c\u9955\u992e" * 2, is_hard=True)
    yield LowLimit(DRAWN, {**next(modes), "thinking": "off"}, given=(wide,))


def _values_of(
    drawn: Mapping[str, Sequence[tuple[object, JsonObject]]], kinds: Iterable[str], is_hard: bool
) -> list[Value]:
    return [Value(kind, *each, is_hard) for kind in kinds for each in drawn[kind]]


def _hard(given: Iterable[Value]) -> tuple[Value, ...]:
    return tuple(each._replace(is_hard=True) for each in given)


def _equivalent(seed: int, arguments: _Values, texts: _Values) -> Iterator[Case]:
    modes = _in_turn(seed)
    plain, sentence = arguments.of(values.PLAIN, "an integer"), texts.of(values.EASY_TEXT)
    for mode in _MODES:
        shape = {**mode, **_on(rewrites.FIELDS)}
        more = {"calls": "two", "preamble": "on", **_on(rewrites.INSISTED if mode else ())}
        yield Dictation(EQUIVALENT, shape | more, given=plain)
        yield Copy(EQUIVALENT, shape, given=sentence)
    for names in _packs(list(rewrites.SPELLINGS), 5):
        shape = {**_on(names), "system": "one", "history": "finished"}
        yield Parts(EQUIVALENT, shape | ({"history": "steps"} if "one_id" in names else {}))
        yield Dictation(EQUIVALENT, {**next(modes), **shape}, given=plain)
    yield from (Parts(EQUIVALENT, {"turns": each, **_SPEAKERS}) for each in FEATURES["turns"])
    yield Parts(EQUIVALENT, {"system": "late", "history": "pair", "beside": "text", **_SPEAKERS})
    yield Parts(EQUIVALENT, {"tools": "one", "again": "tools", **_GREEDY, **next(modes)})
    yield Parts(EQUIVALENT, {**_AGENT, "again": "history", **_GREEDY, **next(modes)})
    yield Parts(EQUIVALENT, {**_AGENT, "again": "longer", "prefix": "shared", **_GREEDY})
    yield Copy(EQUIVALENT, {"again": "mode", **_GREEDY, **_STREAMED}, given=sentence)
    yield Dictation(EQUIVALENT, {"again": "same", **_GREEDY, **_STREAMED}, given=plain)
    yield Copy(EQUIVALENT, {**next(modes), "via": "result", "order": "swapped"})
    yield Dictation(EQUIVALENT, {**next(modes), "keys": "swapped", "optional": "on"}, given=plain)
    quoting = {**_on(rewrites.QUOTING), "system": "one", "history": "finished"}
    yield Parts(EQUIVALENT, quoting)
    yield Dictation(EQUIVALENT, {**next(modes), **quoting}, given=plain)
    yield from (Copy(EQUIVALENT, {**mode, **quoting}, given=sentence) for mode in _MODES)
    for level in FEATURES["result"]:
        yield Copy(EQUIVALENT, {**next(modes), "history": "open", "result": level}, given=sentence)
    yield Copy(EQUIVALENT, {**next(modes), "own": "on"}, given=sentence)
    yield OneCall(EQUIVALENT, next(modes))


def _on(features: Iterable[str]) -> Shape:
    return dict.fromkeys(features, "on")


def _unusual(seed: int, arguments: _Values, texts: _Values) -> Iterator[Case]:
    """Gives valid requests that few clients send. Each holds many such features at once."""
    modes = _in_turn(seed)
    plain, sentence = arguments.of(values.PLAIN, "an integer"), texts.of(values.EASY_TEXT)
    for fields in rewrites.ENDS:
        mode = next(modes)
        yield Dictation(EQUIVALENT, {**mode, **_on(fields), "calls": "two"}, given=plain)
        yield Copy(EQUIVALENT, {**mode, **_on(fields)}, given=sentence)
    yield Copy(EQUIVALENT, {**next(modes), **_on(rewrites.BEGUN)}, given=sentence)
    seldom = {**_on(rewrites.SELDOM), "system": "one", "history": "finished"}
    yield Parts(EQUIVALENT, {**_on(STRETCHES), **_SPEAKERS})
    yield Parts(EQUIVALENT, {**seldom, "schema": "keywords"})
    calls = {"names": "builtin", "calls": "three"}
    yield Dictation(EQUIVALENT, {**next(modes), **seldom, **_on(STRETCHES), **calls}, given=plain)
    for root in FEATURES["root"]:
        yield Formatted(EQUIVALENT, {**next(modes), "format": "flat", "root": root})
    for shape in ({"again": "limit", **_GREEDY}, {"stops": "blank"}):
        yield Stops(EQUIVALENT, {**next(modes), "thinking": "off", **shape})


def _constraints(seed: int) -> Iterator[Case]:
    beside = _levels(
        "stream",
        thinking=_THINKING,
        system=("", "one"),
        history=("", "finished", "open"),
        tools=("", "many"),
    )
    formats = {"format": tuple(FEATURES["format"]), **beside, "sampling": ("", "greedy")}
    for shape, _ in covering(formats, seed):
        yield Formatted("response format", shape)
    yield Formatted("response format", {"format": "flat", "sampling": "greedy", "again": "on"})
    yield from (CallsBesideFormat("response format", {"format": "flat", **m}) for m in _MODES)
    for shape, _ in covering(
        {"choice": tuple(FEATURES["choice"]), **beside, **_levels("strict")}, seed
    ):
        yield Chosen("tool choice", shape)


def _settings() -> Iterator[Case]:
    for shape in (
        _STREAMED,
        {"thinking": "off"},
        _AGENT,
        {**_AGENT, **_STREAMED, "thinking": "off"},
    ):
        yield Varies("temperature", shape)
        yield LowLimit("low output limit", shape)
        yield Stops("stop", shape)
    for form in ("several", "string", "odd", "near"):
        yield Stops("stop", {**_STREAMED, "thinking": "off", "stops": form})
    yield from (CutCall("low output limit", {**mode, "thinking": "off"}) for mode in _MODES)
    yield LowLimit("low output limit", {"spelling": "other"})
    yield Greedy("temperature", {"thinking": "off"})
    yield Greedy("temperature", {**_AGENT, **_STREAMED, "thinking": "off"})
    yield Greedy("temperature", {"thinking": "off"}, "top_p")
    yield Varies(EQUIVALENT, {"sampling": "unset"})
    yield Varies(EQUIVALENT, {"top_k": "on", "min_p": "on", "logprobs": "on", "n": "on"})
    yield from (
        Greedy(EQUIVALENT, {"thinking": "off"}, name) for name in ("top_k", "min_p", "seed")
    )
    for setting in {"frequency_penalty": 2, "repetition_penalty": 2, "logit_bias": _BIAS}.items():
        yield Overpowered(EQUIVALENT, {"thinking": "off"}, given=(Value(*setting, {}),))


def _beside_reasoning(seed: int) -> Iterator[Case]:
    levels = _levels(
        "stream",
        "content",
        system=("", "one"),
        history=("", "chat", "open"),
        tools=("", "one"),
        format=("", "flat"),
    )
    for shape, _ in covering(levels, seed):
        yield ReasonsBeside(BESIDE, shape)
    yield ReasonsBeside(BESIDE, {"choice": "required"})
    # The plain request is streamed.
    yield Effort("effort beside other features", {**_AGENT, "format": "flat"}, beside=True)
    yield StopsInThought("stop", {})
