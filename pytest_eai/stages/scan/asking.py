"""A case is one thing to ask, in any number of tries. The asker sends it and reads what comes."""

import asyncio
import json
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

from pytest_eai.diagnosis.reply_faults import (
    counted_output,
    no_answer,
    reasoning_in_answer,
    reply_fault,
)
from pytest_eai.records.faults import NoteCode
from pytest_eai.records.images import prompt_tokens
from pytest_eai.records.reply import Exchange, Failure, Reply
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject, digest
from pytest_eai.stages.scan import misses, prompts
from pytest_eai.stages.scan.client import NoReply, ProbeClient, Question
from pytest_eai.stages.scan.misses import BREAKS, Miss, Strength, quoted
from pytest_eai.stages.scan.prompts import STRING
from pytest_eai.stages.scan.rewrites import REWRITES
from pytest_eai.stages.scan.shapes import (
    DEMANDING,
    EFFORTS,
    FEATURES,
    IN_A_LONG_REPLY,
    PLAINER,
    RARE_FEATURES,
    STRETCHES,
    THINKING_OFF,
    Conversation,
    Shape,
    is_optional,
    without_conflicts,
)
from pytest_eai.wire.apis.table import api_of
from pytest_eai.wire.negotiation.fallbacks import cannot_stream

Codes = Callable[[], str]  # gives a new one at each call

HEEDS_SWITCH = "the template's switch"  # a measure: 1 if it turns thinking off, 0 if another must
DEAR = 4000  # tokens of prompt, which are too many to send often
_LETTERS = "BCDFGHJKMNPQRSTVWXZ"
_SHORTEST_LONG = 250  # tokens. Any prompt may have that many
_HELD_BACK = 16  # tokens of its window that a server may leave unused
_A_START = 256  # tokens, which show whether a reply opens with reasoning
_SPARE = 3  # tokens, which are fewer than one step of speculative decoding may write
_STUCK = 64  # times one character
_UNSEEN_TOKENS = 32  # more than a template's own tokens add to an answer
# The signs of settings that many hosts leave unread, and of turns that they merge.
_HOSTS_DO = ("top_k", "min_p", "seed", "unapplied", "several-calls", misses.MISPLACED)
_CRASH_STATUSES = (None, 500, 502, 504)  # None: the error came inside a reply


class Untested(Exception):
    """The case does not apply to this endpoint. The message says why."""


class Unmeasured(Exception):
    """Its replies cannot tell right from wrong. The message says why."""


class Refused(Exception):
    """Ends a try at a request that got an error."""

    def __init__(self, exchange: Exchange, failure: Failure) -> None:
        self.exchange, self.failure = exchange, failure


class Value(NamedTuple):
    kind: str
    value: Any
    schema: JsonObject = STRING
    is_hard: bool = False  # a sound model may get it wrong


@dataclass(frozen=True)
class Case(ABC):
    probe: str
    shape: Shape
    given: tuple[Value, ...] = field(default=(), kw_only=True)  # the values that it carries

    is_dictated: ClassVar[bool] = False  # it is one request, with a dictated answer
    is_basic: ClassVar[bool] = False  # the weakest model manages it, so it has its own findings
    may_be_refused: ClassVar[bool] = False  # it rests on an optional feature
    shows_once: ClassVar[bool] = False  # asking it changes what it tests
    spoils_its_reply: ClassVar[bool] = False  # on purpose, so that stray text in it says little
    needs: ClassVar[str] = ""  # the feature that it is a test of
    occasion: ClassVar[str] = ""  # what sets its request apart from plain text, whatever its shape

    @abstractmethod
    async def run(self, asker: "Asker", codes: Codes) -> "Outcome": ...

    async def ask(
        self, asker: "Asker", codes: Codes, task: str, tools: Sequence[JsonObject] = (), **more: Any
    ) -> tuple[Exchange, Reply]:
        """Sends a task in a request of its shape."""
        question = asker.conversation(self.shape, codes).question(task, tools, **more)
        return await asker.ask_after(self.shape.get("again"), question, codes)

    def proved(
        self, exchange: Exchange, code: NoteCode, sign: str, what: str, **flags: Any
    ) -> "Outcome":
        """Ends a try with a miss that no model can cause."""
        return Outcome(self, exchange, [Miss(code, sign, Strength.PROOF, what, **flags)])

    def has_any(self, features: set[str]) -> bool:
        return not features.isdisjoint({*self.shape, *map(":".join, self.shape.items())})

    @property
    def length(self) -> int:
        return int(self.shape.get("length", 0))

    @property
    def mode(self) -> str:
        return "streamed" if "stream" in self.shape else "unstreamed"

    @property
    def kinds(self) -> list[str]:
        """Lists the kinds of value that it dictates."""
        return list(dict.fromkeys(each.kind for each in self.given))

    @property
    def is_demanding(self) -> bool:
        return any(each.is_hard for each in self.given) or self.has_any(DEMANDING)

    @property
    def is_cheap(self) -> bool:
        """Says whether it can be asked dozens of times."""
        dictated = 2 * sum(len(str(each.value)) for each in self.given) // CHARS_PER_TOKEN
        is_short = self.length + dictated <= DEAR
        return is_short and not self.shows_once and self.occasion != IN_A_LONG_REPLY

    @property
    def built_in(self) -> tuple[str, ...]:
        """Lists the features that no shrinking can take from its request."""
        return (self.occasion,) if self.occasion else ()

    @property
    def features(self) -> list[str]:
        """Lists all that its request has, in the words of triggers."""
        return [self.mode, *self.described(self.shape, self.kinds), *self.built_in]

    def triggers(self, miss: Miss) -> list[str]:
        """Lists what the miss needs besides a mode, if this is its smallest request."""
        return self.described(self.shape, [kind for kind in self.kinds if kind != miss.subject])

    def described(self, names: Iterable[str], kinds: Iterable[str]) -> list[str]:
        words = [FEATURES[n][self.shape[n]] for n in names if n in FEATURES and n != "stream"]
        return [*words, *from_length(self.length), *(f"with {kind}" for kind in kinds)]

    def focused_on(self, miss: Miss) -> "Case":
        """Gives the form of this case that tells most about a miss."""
        return self

    def can_show(self, miss: Miss) -> bool:
        is_asked = not self.needs or self.needs in self.shape
        return is_asked and (not miss.subject or miss.subject in self.kinds)

    def simpler(self, miss: Miss) -> Iterator[tuple[str, "Case"]]:
        """Yields each case that is one step simpler, under a name for that step."""
        if self.is_basic and not self.needs:
            return
        for name in self.shape:
            yield name, self.shaped(**{name: ""})
        for name, level in self.shape.items():
            for plainer in PLAINER.get(f"{name}:{level}", ()):
                other, easier = plainer.split(":")
                if other == name or other not in self.shape:
                    yield f"{name} to {plainer}", self.shaped(**{name: "", other: easier})
        if self.length > _SHORTEST_LONG:
            yield f"half of {self.length}", self.shaped(length=str(self.length // 2))
            yield "a quarter less", self.shaped(length=str(self.length * 3 // 4))
        kinds, middle = self.kinds, len(self.kinds) // 2
        for some in (kinds[:middle], kinds[middle:]) if middle > 2 else ():
            yield repr(some), self.without([each for each in self.given if each.kind in some])
        for kind in kinds:
            own = [each for each in self.given if each.kind == kind]
            halves = (own[: len(own) // 2], own[len(own) // 2 :]) if len(own) > 1 else ()
            yield kind, self.without(own)
            for half in halves:
                if kind != miss.subject or all(each.value != miss.value for each in half):
                    yield repr(half), self.without(half)

    def without(self, values: Sequence[Value]) -> "Case":
        return replace(self, given=tuple(each for each in self.given if each not in values))

    def is_optional(self, miss: Miss) -> bool:
        """Says whether a sound endpoint may refuse it."""
        has_optional = any(is_optional(*each) for each in self.shape.items())
        # A filter may refuse any text, but no server may crash on an everyday one.
        is_plain = all(each.schema == STRING and not each.is_hard for each in self.given)
        has_odd = bool(self.given) and not (is_plain and miss.sign in BREAKS)
        return self.may_be_refused or has_odd or miss.rare or has_optional

    def shaped(self, **levels: str) -> "Case":
        shape = {name: level for name, level in {**self.shape, **levels}.items() if level}
        return replace(self, shape=without_conflicts(shape))

    def prevailing(self, common: Sequence[Miss], own: Sequence[Miss]) -> Sequence[Miss]:
        """Chooses between the misses that every reply is searched for and this case's own. One of
        the former, such as leaked markup, explains whatever else is wrong with the reply."""
        if self.spoils_its_reply:
            return own or [replace(miss, rare=True) for miss in common if miss.code == "errors"]
        return common or own


@dataclass(frozen=True, eq=False)
class Outcome:
    """One try of a case."""

    case: Case
    exchange: Exchange  # the one to show
    misses: Sequence[Miss] = ()
    detail: str = ""  # what to say if nothing is wrong
    seconds: float = 0.0
    inconclusive: bool = False  # the reply shows nothing either way
    variety: float | None = None  # the share in which two replies to it differ
    turn: int = 0  # which try of its case it is

    @property
    def miss(self) -> Miss:
        return self.misses[0]

    @property
    def probe(self) -> str:
        """Names the probe that its miss is listed under."""
        return self.miss.probe or self.case.probe

    @property
    def counted(self) -> list[Miss]:
        return [miss for miss in self.misses if miss.is_counted]

    @property
    def setback(self) -> str | None:
        """Gives the sign of an error that its request met, though a retry may have hidden it. A
        server that says it is busy, or a network that drops a connection, is no setback."""
        failure = self.exchange.first_failure
        if failure and failure.cause in BREAKS and failure.status in _CRASH_STATUSES:
            return None if "overloaded" in failure.excerpt.lower() else misses.RETRIED
        is_refused = self.exchange.passing_refusals or (failure and failure.cause == "not-found")
        return misses.REFUSED_ONCE if is_refused else None

    def showing(self, miss: Miss) -> Miss | None:
        return next((each for each in self.misses if each.key == miss.key), None)

    def rules_out(self, miss: Miss) -> bool:
        """Says whether it has neither that miss, nor another that could hide it."""
        return not self.inconclusive and not any(
            each.subject == miss.subject or not (each.may_be_sound or each.subject)
            for each in self.misses
        )


@dataclass
class Asker:
    client: ProbeClient
    seed: int
    needed_tokens: int = 0  # the longest prompt that the endpoint must take
    # What the scan has learned of the endpoint so far.
    chars_per_token: float = CHARS_PER_TOKEN
    streams_only: bool = False
    measures: dict[str, float] = field(default_factory=dict)
    samples: dict[str, Exchange] = field(default_factory=dict)
    reached: set[str] = field(default_factory=set)  # parts that the model has quoted
    count_trust: dict[bool, str] = field(default_factory=dict)  # by whether it is streamed
    calibrating: asyncio.Lock = field(default_factory=asyncio.Lock)
    leaves_out_cached: bool = False  # of its count of prompt tokens
    reasons: bool = False  # about every plain problem
    shows_reasoning: bool = False  # as text, in some reply
    thinking_off: JsonObject | None = None  # the way that works here
    must_think: bool = False  # it says that thinking cannot be turned off
    is_fresh: bool = False  # every request opens in a way that no cache has seen
    opens_alike: bool = False  # as that one did, so that a cache soon has seen it
    most_tokens: int | None = None  # of output, in place of each request's own limit
    affordable_tokens: asyncio.Future[int] = field(default_factory=asyncio.Future)  # of output
    cached: list[Case] = field(default_factory=list)  # to ask again at the end
    _issued: set[str] = field(default_factory=set)
    _tries: Counter[str] = field(default_factory=Counter)

    def conversation(
        self, shape: Shape, codes: Codes, mark: Callable[[str], str] = lambda part: ""
    ) -> Conversation:
        opening = f"File {codes()[2:]}." if "length" in shape else ""
        settings = self.client.settings
        replayed = settings.replay_field
        named = replayed if "reasoning" in replayed else settings.reasoning_field
        named, effort = named or "reasoning_content", self.client.lower_effort
        off = self.thinking_off or THINKING_OFF[0]
        return Conversation(shape, mark, self.chars_per_token, opening, named, effort, off)

    async def find_thinking_off(self) -> None:
        async with self.calibrating:
            self.thinking_off = self.thinking_off or await self._heeded_switch()

    async def _heeded_switch(self) -> JsonObject:
        """Finds the way to turn thinking off that this endpoint heeds, or else gives the usual."""
        task, usual = next(iter(prompts.PROBLEMS)) + prompts.ANSWER_ONLY, None
        for switch in THINKING_OFF if self.client.thinks else ():
            conversation = Conversation({"thinking": "off"}, thinking_off=switch)
            try:
                exchange, reply = await self.ask(conversation.question(task, limit=_A_START))
            except (Refused, NoReply):
                self.must_think = True
                continue
            usual = exchange if switch is THINKING_OFF[0] else usual
            # Reasoning in the answer shows that the server took it, and stopped parsing.
            if reply.inline_reasoning or not has_reasoned(reply):
                self.must_think = False
                # Only an open server owes its clients the template's switch.
                is_makers = self.client.endpoint.hosted or "thinking" in switch
                if usual and self.client.endpoint.api == "chat" and not is_makers:
                    self.measures[HEEDS_SWITCH] = int(usual is exchange)
                    self.samples[HEEDS_SWITCH] = usual
                return switch
        return THINKING_OFF[0]

    async def ask(self, question: Question) -> tuple[Exchange, Reply]:
        """Sends one request, and gives its reply. Raises Refused, NoReply or Untested."""
        endpoint = self.client.endpoint
        if lacking := api_of(endpoint).lacks(question.overrides):
            raise Untested(f"the {endpoint.api} API has no {lacking}")
        if self.streams_only:
            question = replace(question, streamed=True)
        if self.most_tokens:
            question = replace(question, limit=self.most_tokens)
        if self.is_fresh:
            chance = self.client.chance("", "" if self.opens_alike else digest(vars(question)))
            question = _opened_with(f"Ref {chance.randrange(10**5, 10**6)}. ", question)
        try:
            exchange = await self.client.ask(question)
        except NoReply as no_reply:
            if not (no_reply.exchange and no_reply.may_be_this_request):
                raise
            exchange = no_reply.exchange
        if exchange.failure:
            raise Refused(exchange, exchange.failure)
        assert exchange.reply is not None
        self.shows_reasoning |= bool(exchange.reply.reasoning.strip())
        return exchange, exchange.reply

    async def ask_after(
        self, again: str | None, question: Question, codes: Codes
    ) -> tuple[Exchange, Reply]:
        """Sends a request after its twin, which differs in what `again` names. A cache that goes
        by too little then answers for the twin."""
        if not again:
            return await self.ask(question)
        exchange, first = await self.ask(_twin(question, again, codes))
        if again != "limit":
            return await self.ask(question)
        if not first.cut and (tokens := counted_output(first)):
            second = await self.ask(replace(question, limit=tokens + _SPARE))
            # A model that thinks for longer this time is cut rightly.
            if not second[1].cut or len(second[1].content) > len(first.content):
                return second
        return exchange, first

    async def attempt(self, case: Case, turn: int | None = None) -> Outcome:
        """Tries a case once, with new codes, so that no cache or fixed slip repeats an answer.
        With the `turn` of an earlier try, it sends that very request again."""
        began = time.monotonic()
        api = api_of(self.client.endpoint)
        # What the API has no word for is left out, so that the rest of the case is still asked.
        unsaid = {"stop": "stop" in api.lacking, "limit": api.needs_output_limit}
        unsaid |= dict.fromkeys((*REWRITES, *STRETCHES), self.client.endpoint.api != "chat")
        unsaid["insisted"] |= not cannot_stream(self.client.settings)
        has_no_effort = self.client.settings.reasoning_effort is None
        unsaid["thinking"] = has_no_effort and case.shape.get("thinking") in EFFORTS
        if left_out := {name: "" for name in case.shape if unsaid.get(name)}:
            case = case.shaped(**left_out)
        if case.shape.get("thinking") == "off" and not self.thinking_off:
            await self.find_thinking_off()
        if turn is None:
            self._tries[repr(case)] += 1
            turn = self._tries[repr(case)]
        try:
            outcome = await case.run(self, self._codes(case, turn))
        except Refused as refused:
            outcome = Outcome(case, refused.exchange)
            common = [self._refusal(case, refused)]
        else:
            common = self._common_misses(outcome.exchange)
        found = case.prevailing([replace(miss, anywhere=True) for miss in common], outcome.misses)
        if (inline := self._inline(outcome.exchange)) and not any(m.rare for m in found):
            found = [inline, *(miss for miss in found if inline.may_be_sound or miss.certain)]
        if case.is_demanding:
            found = [
                replace(m, may_be_sound=True) if m.strength < Strength.PROOF else m for m in found
            ]
        else:
            found = [self._if_vanished(miss, outcome.exchange.reply or Reply()) for miss in found]
        if self.client.endpoint.hosted:
            found = [replace(m, tolerated=m.tolerated or m.sign in _HOSTS_DO) for m in found]
        if case.has_any(RARE_FEATURES):
            found = [replace(miss, rare=True) for miss in found]
        return replace(outcome, misses=found, seconds=time.monotonic() - began, turn=turn)

    def _codes(self, case: Case, turn: int) -> Codes:
        chance = self.client.chance(case.probe, f"{self.seed}/{case!r}/{turn}")

        def new_code() -> str:
            code = "".join(chance.choices(_LETTERS, k=2)) + str(chance.randrange(10**5, 10**6))
            self._issued.add(code)
            return code

        return new_code

    def _common_misses(self, exchange: Exchange) -> list[Miss]:
        """Searches a reply for what no reply may have, whatever was asked."""
        reply, request = exchange.reply or Reply(), exchange.request
        prompt = json.dumps(request, ensure_ascii=False)
        texts = [reply.reasoning, reply.content, *(call.arguments for call in reply.tool_calls)]
        for code in re.findall(prompts.CODE, " ".join(texts)):
            if code in self._issued and code not in prompt:
                what = f"a reply holds the code {code}, which was sent only in another request"
                return [Miss("cross-talk", "other-request", Strength.PROOF, what)]
        if not (found := reply_fault(request, reply, fills_window=self.fills_window(reply))):
            return []
        if found.code == "output-cap":
            tokens = counted_output(reply)
            return [Miss.of(found, Strength.PROOF, tokens=tokens, certain=bool(tokens))]
        # A weak model drifts into another script, a dialogue or a loop by itself.
        is_proof = found.sign in ("undecoded", "special-token") or _is_stuck(reply, prompt)
        return [Miss.of(found, Strength.PROOF if is_proof else Strength.HINT)]

    def _if_vanished(self, miss: Miss, reply: Reply) -> Miss:
        """Makes a proof of an empty answer, if tokens were written and none of them arrives."""
        spent = reply.usage.completion_tokens or 0
        is_blank = miss.sign == "empty" and self.shows_reasoning and not reply.reasoning.strip()
        if not (is_blank and spent > _UNSEEN_TOKENS):
            return miss
        what = f"the reply has neither reasoning nor an answer, though it took {spent:,} tokens"
        return replace(miss, strength=Strength.PROOF, what=what)

    def fills_window(self, reply: Reply) -> bool:
        """Says whether our own prompt left no more room, so that no limit on output made a cut."""
        total = (reply.usage.prompt_tokens or 0) + (counted_output(reply) or 0)
        window = self.client.settings.context_window or self.client.profile.context_window
        return window is not None and total >= window - _HELD_BACK

    def _inline(self, exchange: Exchange) -> Miss | None:
        """Finds reasoning inside the answer, where some models' own APIs leave it too."""
        if not (found := exchange.reply and reasoning_in_answer(exchange.reply)):
            return None
        miss = Miss.of(found, Strength.PROOF, anywhere=True)
        return replace(miss, may_be_sound=not self.client.profile.expects_reasoning)

    def _refusal(self, case: Case, refused: Refused) -> Miss:
        failure, request = refused.failure, refused.exchange.request
        what = str(failure).rstrip(".")
        size = case.length or prompt_tokens([request.get("messages"), request.get("tools")])
        is_dense = case.is_demanding and not case.length  # odd text takes twice the tokens of prose
        is_too_long = size * (1 + is_dense) > self.needed_tokens
        if failure.cause == "context-limit":
            return misses.small_window(what, case.length or None, may_be_sound=is_too_long)
        if failure.cause == "tool-choice":  # it rests on what the model wrote, so it takes tries
            return Miss("errors", misses.REFUSED, Strength.PROOF, what)
        if failure.cause == "tool-arguments":
            return Miss("tool-arguments", "not-json", Strength.HINT, what)
        miss = Miss("errors", failure.cause, Strength.PROOF, what)
        is_unowed = is_too_long and case.is_basic and bool(case.length)
        return replace(miss, certain=failure.cause.endswith("refused"), may_be_sound=is_unowed)


def from_length(tokens: int) -> list[str]:
    """Words a prompt's length as a trigger, if it is long enough to be one."""
    return [f"from about {tokens:,} tokens of prompt"] if tokens > _SHORTEST_LONG else []


def _twin(question: Question, again: str, codes: Codes) -> Question:
    def other(part: object) -> Any:
        return json.loads(re.sub(prompts.CODE, lambda _: codes(), json.dumps(part)))

    if again == "tools":
        return replace(question, tools=other(question.tools))
    if again == "history":
        return replace(question, messages=[*other(question.messages[:-1]), question.messages[-1]])
    if again == "longer":
        turn = [*prompts.said(f"Note {codes()}."), {"role": "assistant", "content": "Noted."}]
        messages = list(question.messages)
        at = next(n for n, each in enumerate(messages) if each["role"] == "user")
        return replace(question, messages=[*messages[:at], *turn, *messages[at:]])
    if again == "mode":
        return replace(question, streamed=not question.streamed)
    if again == "on":
        fields = re.sub(r"\d{4}\b", "0000", json.dumps(question.overrides, ensure_ascii=False))
        return replace(question, overrides=json.loads(fields))
    return question


def _is_stuck(reply: Reply, prompt: str) -> bool:
    """Says whether a reply is one character from its first token on, as logits of NaN make it."""
    text = (reply.reasoning + reply.content).strip()
    return len(text) >= _STUCK and len(set(text)) == 1 and text[:4] not in prompt


def _opened_with(opening: str, question: Question) -> Question:
    """Puts a text first in both places that a template may begin with, and in the last question,
    which is all that some caches of replies go by."""
    messages = list(question.messages)
    last = max((n for n, each in enumerate(messages) if each["role"] == "user"), default=0)
    for n in {0, last}:
        content, part = messages[n]["content"], {"type": "text", "text": opening}
        opened = opening + content if isinstance(content, str) else [part, *content]
        messages[n] = messages[n] | {"content": opened}
    tools = list(question.tools)
    if tools and "description" in (function := tools[0]["function"]):  # its lack may be the fault
        about = {"description": opening + (function["description"] or "")}
        tools[0] = tools[0] | {"function": function | about}
    return replace(question, messages=messages, tools=tools)


def has_reasoned(reply: Reply) -> bool:
    """Says whether a reply shows reasoning, if only by tokens that its text does not explain."""
    written = reply.content + "".join(call.arguments for call in reply.tool_calls)
    unseen = (reply.usage.completion_tokens or 0) - len(written)
    return bool(reply.reasoning.strip() or reply.usage.reasoning_tokens) or unseen > _UNSEEN_TOKENS


def empty_answer(reply: Reply, code: str = "") -> Miss | None:
    if not (found := no_answer(reply)):
        return None
    if code and code in reply.reasoning:
        found = found._replace(what=f"{found.what}, which may be in the reasoning instead")
    return Miss.of(found, Strength.HINT, anywhere=True)


def unasked_call(reply: Reply, shape: Shape) -> Miss | None:
    if not reply.tool_calls:
        return None
    what = f"a call to {quoted(reply.tool_calls[0].name)} comes in place of the text"
    is_loop = shape.get("history") in ("open", "steps", "pair") or "turns" in shape
    return Miss("tool-arguments", "unasked-call", Strength.SLIP, what, may_be_sound=is_loop)
