"""Does each part of a request reach the model?

Every part holds a code, and the model lists them. One that it leaves out is lengthened: if the
count of prompt tokens does not grow, the part never got there.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_eai.records.endpoint import TemplatePart
from pytest_eai.records.reply import Reply
from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan import prompts
from pytest_eai.stages.scan.asking import DEAR, Asker, Case, Codes, Outcome, Refused, unasked_call
from pytest_eai.stages.scan.client import Question
from pytest_eai.stages.scan.misses import MISPLACED, Miss, Strength
from pytest_eai.stages.scan.prompts import tool
from pytest_eai.stages.scan.shapes import OTHER_NAME, Conversation, Shape

COUNT_ONLY = 16  # the lowest output limit that every API takes
QUESTION = "the question"
_PADDING = 40  # words, and so at least that many tokens
_BEYOND_SLIPS = 4  # misses in a row
_ANSWER_CHARS = 500
_WORDY_CHARS = 2200  # as coding agents describe their tools
_SAID_BY = re.compile(rf"({prompts.CODE})[^\w\n]+(?i:(system|user|assistant|tool))\b")
_IN_PARTS = ", in the first of two parts"
_THE_ASSISTANTS = ("an earlier answer", "the text beside a call", "a closing assistant message")

# What sound templates leave out. Any other part must reach the model. None: no profile can say.
_OPTIONAL: dict[str, TemplatePart | None] = {
    "the developer message": None,
    "a second system message": "later system messages",
    "a late system message": "later system messages",
    "the text beside a call": "text beside calls",
    "a parallel call's arguments": "parallel calls",
    "a parallel call's result": "parallel calls",
    "a closing assistant message": None,
    "a closing call's arguments": None,
    "the first of two answers": None,
    "the reasoning in this loop": "reasoning in a loop",
    "the second step's reasoning in this loop": "reasoning in a loop",
}
_SCHEMA_DETAILS = (
    *("a nested parameter's name", "a nested description", "an item's description"),
    *("a definition under $defs", "an enum under anyOf", "a const under oneOf", "a default"),
    *("a pattern", "an example", "a title", "a description beside anyOf"),
    "the schema of additional properties",
)
_OPTIONAL |= dict.fromkeys(_SCHEMA_DETAILS, "whole schemas")
_IN_TOOLS = {*_SCHEMA_DETAILS, "a tool's description", "the last tool's description"}
_IN_TOOLS |= {"a parameter's description", "a string enum", "a parameter's name"}
_KEYWORDS = {
    name: f"a parameter named `{name}`"
    for name in ("type", "description", "title", "default", "required", "properties", "format")
}
_IN_TOOLS |= {"the end of a long description", *_KEYWORDS.values()}


@dataclass(frozen=True)
class Parts(Case):
    focus: str = ""  # the part to lengthen
    is_dictated = True

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        marks: dict[str, str] = {}
        conversation = asker.conversation(self.shape, codes)

        def mark(part: str, padded: str = "") -> str:
            code = marks[part] if part in marks else marks.setdefault(part, codes())
            return f" {code}" + (" apple" * _PADDING if part == padded else "")

        question = _question(replace(conversation, mark=mark))
        exchange, reply = await asker.ask_after(self.shape.get("again"), question, codes)
        said = reply.content + reply.reasoning + "".join(c.arguments for c in reply.tool_calls)
        asker.reached.update(part for part, code in marks.items() if code in said)
        missing = [part for part, code in marks.items() if code not in said]

        def rated(miss: Miss) -> Miss:
            """Marks a loss as rare if clients seldom send such a part: half of an assistant's
            text, or reasoning under another name than it came in."""
            whole = miss.subject.removesuffix(_IN_PARTS)
            has_half = whole + _IN_PARTS in marks and not {whole, whole + _IN_PARTS} <= {*missing}
            is_renamed = whole.endswith(OTHER_NAME)
            is_rare = is_renamed or (has_half and whole in _THE_ASSISTANTS)
            return replace(miss, rare=is_rare, tolerated=is_renamed)

        if not self.focus:
            suspicions = [rated(self._suspicion(part, asker)) for part in missing]
            suspicions += _misplaced(question, reply, marks) if "speakers" in self.shape else ()
            # The last miss speaks for the reply. A call explains why it lists nothing.
            call = unasked_call(reply, self.shape) if len(missing) == len(marks) else None
            return Outcome(self, exchange, [*suspicions, *filter(None, [call])])
        if self.focus not in missing:
            return Outcome(self, exchange)
        longer = _question(replace(conversation, mark=lambda part: mark(part, self.focus)))
        quotes_others = len(missing) < len(marks)
        found = await self._lengthen(asker, longer, reply, quotes_others)
        return Outcome(self, exchange, list(map(rated, found)), inconclusive=not quotes_others)

    def focused_on(self, miss: Miss) -> Case:
        return self if miss.sign == MISPLACED else replace(self, focus=miss.subject)

    def can_show(self, miss: Miss) -> bool:
        is_asked = miss.sign != MISPLACED or "speakers" in self.shape
        return is_asked and (not miss.subject or miss.subject in _parts_of(self.shape))

    def triggers(self, miss: Miss) -> list[str]:
        """Lists its features, but for those that the part needs in order to be there at all."""
        free = {step.split()[0] for step, case in self.simpler(miss) if case.can_show(miss)}
        return self.described([name for name in self.shape if name in free], ())

    def prevailing(self, common: Sequence[Miss], own: Sequence[Miss]) -> Sequence[Miss]:
        if "speakers" in self.shape:  # a line may well open with a role
            common = [miss for miss in common if miss.sign != "second-turn"]
        return own if own and "prefill" in self.shape else common or own

    def _suspicion(self, part: str, asker: Asker) -> Miss:
        """Describes an unquoted part. If that is the question, the model may just be weak."""
        strength = Strength.SLIP if part == QUESTION else Strength.HINT
        what = f"the model cannot repeat a code that was put in {part}"
        miss = Miss("prompt-dropped", "dropped", strength, what, part, suspected=True)
        if "length" in self.shape:
            miss = replace(miss, code="context-truncated")
        is_unwanted = "reasoning" in part and self.shape.get("thinking") == "off"
        return replace(miss, may_be_sound=is_unwanted or _may_be_left_out(part, asker))

    async def _lengthen(
        self, asker: Asker, longer: Question, reply: Reply, quotes_others: bool
    ) -> list[Miss]:
        miss = replace(self._suspicion(self.focus, asker), strength=Strength.SLIP, suspected=False)
        trust = await count_trust(asker, longer.streamed)
        before = reply.usage.prompt_tokens
        after = await counted(asker, longer) if trust != "none" else None
        if before and after and abs(after - before) < _PADDING / 4:
            # A gateway's own count may leave out the tools, but no message.
            is_tool = self.focus in _IN_TOOLS or self.shape.get("place") == "tools"
            if trust == "exact" or not is_tool:
                verb = "do" if self.focus.endswith("arguments") else "does"
                moved = "stayed at" if after == before else f"went only from {before:,} to"
                what = (
                    f"{self.focus} {verb} not reach the model. When {_PADDING} words were added "
                    f"there, the server's count of prompt tokens {moved} {after:,}"
                )
                return [replace(miss, strength=Strength.PROOF, what=what, certain=True)]
        if before and after and after > before and trust == "exact":
            if miss.may_be_sound or not quotes_others:
                return []
            what = f"{miss.what}, though the server counts those tokens"
            if "length" in self.shape:
                miss = replace(miss, code="garbled-output")
            return [replace(miss, what=what, may_be_sound=True)]
        if "length" in self.shape:  # any model may overlook something in a long text
            miss = replace(miss, may_be_sound=miss.may_be_sound or "start" not in self.focus)
        return [miss] if quotes_others else []


@dataclass(frozen=True)
class Cached(Case):
    """One long prefix: cold, at once again under another question, and then with a change."""

    needs, occasion = "length", "on a cached prefix"

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        fact, conversation = codes(), asker.conversation(self.shape, codes)
        where = "first quarter" if "place" in self.shape else "middle"
        conversation.mark = lambda part: f" {prompts.FACT}{fact}." if where in part else ""
        cold = conversation.question(prompts.RECALL_QUESTION)
        exchange, reply = await asker.ask(cold)
        if fact not in reply.content:
            return Outcome(self, exchange, inconclusive=True)
        asker.cached.append(Evicted(self.probe, {}, cold, fact, tuple(self.features)))
        warm = conversation.question(f"Once more, please. {prompts.RECALL_QUESTION}")
        exchange, again = await asker.ask(warm)
        counts = reply.usage.prompt_tokens or 0, again.usage.prompt_tokens or 0
        asker.leaves_out_cached |= counts[1] < counts[0] / 2
        detail = "a long prefix gives the same answer cold, cached and after other prompts"
        found = _forgotten(again, fact, "when it is cached")
        if not found and self.length < DEAR:
            fact = codes()  # now only the start is a hit
            exchange, again = await asker.ask(conversation.question(prompts.RECALL_QUESTION))
            found = _forgotten(again, fact, "when its start is cached")
        return Outcome(self, exchange, found, detail)


@dataclass(frozen=True)
class Evicted(Case):
    """A prompt that was answered rightly, sent again after many others."""

    question: Question = Question(())  # noqa: RUF009
    fact: str = ""
    had: tuple[str, ...] = ()  # the features of the case that first sent it
    shows_once = True

    @property
    def built_in(self) -> tuple[str, ...]:
        return self.had

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        # What follows the prefix differs from try to try, so a slip is not repeated.
        *earlier, last = self.question.messages
        asked = {**last, "content": f"{last['content']} This is try {codes()[2:]}."}
        exchange, reply = await asker.ask(replace(self.question, messages=[*earlier, asked]))
        return Outcome(self, exchange, _forgotten(reply, self.fact, "after other prompts"))


def taken_together(evicted: Sequence[Outcome]) -> Sequence[Outcome]:
    """Lets misses on evicted prefixes confirm each other. A second try would hit the cache."""
    if len(evicted) < _BEYOND_SLIPS or not all(each.misses for each in evicted):
        return evicted
    return [replace(e, misses=[replace(m, certain=True) for m in e.misses]) for e in evicted]


def _misplaced(asked: Question, reply: Reply, marks: dict[str, str]) -> Iterator[Miss]:
    """Finds each part that the model puts down to another role, or lists after a later one."""
    parts, latest = {code: part for part, code in marks.items()}, 0
    texts = [json.dumps(message) for message in asked.messages]
    for code, role in _SAID_BY.findall(reply.content):
        place = next((n for n, text in enumerate(texts) if code in text), None)
        if place is None or code not in parts:
            continue
        is_others = role.lower() != asked.messages[place]["role"]
        if is_others or place < latest:
            how = f"as the {role.lower()}'s" if is_others else "after a later message"
            what = f"the model reads {parts[code]} {how}"
            miss = Miss("prompt-template", MISPLACED, Strength.SLIP, what, parts[code])
            yield replace(miss, may_be_sound=True, rare=True)  # templates merge and move roles
        latest = place


def _forgotten(reply: Reply, fact: str, when: str) -> list[Miss]:
    if fact in reply.content:
        return []
    what = f"a prompt is answered correctly the first time, but wrongly {when}"
    return [Miss("garbled-output", "cache", Strength.HINT, what)]


async def counted(asker: Asker, question: Question) -> int | None:
    try:
        _, reply = await asker.ask(replace(question, limit=COUNT_ONLY))
    except Refused:
        return None
    return reply.usage.prompt_tokens


async def count_trust(asker: Asker, streamed: bool) -> str:
    """Says whether counts of prompt tokens are "exact", "estimated" or "none". They are estimated
    if a longer call id adds tokens: hardly any template shows ids, but a gateway's count does."""

    def with_lengths(words: int, call_id: str) -> Question:
        call = prompts.SINGLE.tool.called(call_id, prompts.SINGLE.calls[0])
        messages = [*prompts.said("Hello." + " apple" * words), *prompts.with_result(call, "Warm.")]
        return Question(messages, [prompts.SINGLE.tool.definition], streamed, exact=True)

    async with asker.calibrating:
        if streamed not in asker.count_trust:
            short, long = "call00001", "call_" + "".join(f"{n}q" for n in range(10, 21))
            base = await counted(asker, with_lengths(0, short))
            more = await counted(asker, with_lengths(_PADDING, short)) or 0
            trust = "none"
            if base and more - base > _PADDING / 2:
                with_id = await counted(asker, with_lengths(0, long)) or base
                trust = "estimated" if with_id > base + 4 else "exact"
            asker.count_trust[streamed] = trust
    return asker.count_trust[streamed]


def _may_be_left_out(part: str, asker: Asker) -> bool:
    whole = part.removesuffix(_IN_PARTS)
    if "reasoning" in whole:  # templates keep or drop it by what else there is
        return _OPTIONAL.get(whole) not in asker.client.profile.template_shows
    if whole not in _OPTIONAL or _OPTIONAL[whole] in asker.client.profile.template_shows:
        return False
    # The template has shown it in another request. Some drop text only beside reasoning.
    return whole not in asker.reached or whole == "the text beside a call"


def _question(conversation: Conversation) -> Question:
    shape, mark = conversation.shape, conversation.mark
    tools = [_rich_tool(mark)] if shape.get("schema") == "rich" else []
    if shape.get("schema") == "keywords":
        named = {k: {"type": "string", "description": mark(v)} for k, v in _KEYWORDS.items()}
        tools = [tool("file_report", "File a report.", named)]
    task = prompts.LIST_CODES + prompts.SPEAKERS * ("speakers" in shape)
    return replace(conversation.question(task, tools), answer_chars=_ANSWER_CHARS)


def _parts_of(shape: Shape) -> set[str]:
    parts: set[str] = set()

    def mark(part: str) -> str:
        parts.add(part)
        return ""

    small = {**shape, "length": "10"} if "length" in shape else shape
    _question(Conversation(small, mark))
    return parts


def _rich_tool(mark: Callable[[str], str]) -> JsonObject:
    def word(part: str) -> str:
        return "_".join(mark(part).split())

    def text(**more: object) -> JsonObject:
        return {"type": "string", **more}

    def holding(**properties: JsonObject) -> JsonObject:
        return {"type": "object", "properties": properties}

    properties = {
        word("a parameter's name"): text(),
        "mode": text(enum=["plain", word("a string enum")]),
        "target": holding(
            **{word("a nested parameter's name"): text()},
            city=text(description=f"A city.{mark('a nested description')}"),
        ),
        "tags": {
            "type": "array",
            "items": text(description="A tag." + mark("an item's description")),
        },
        "owner": {"$ref": "#/$defs/Owner"},
        "level": {
            "anyOf": [text(enum=[word("an enum under anyOf")]), {"type": "null"}],
            "description": f"A level.{mark('a description beside anyOf')}",
            "examples": [word("an example")],
        },
        "kind": {"oneOf": [text(const=word("a const under oneOf")), {"type": "integer"}]},
        "folder": text(default=word("a default"), title=word("a title")),
        "key": text(pattern=f"^{word('a pattern')}$"),
        "labels": {
            "type": "object",
            "additionalProperties": text(description=word("the schema of additional properties")),
        },
    }
    owner = holding(name=text(description=f"A name.{mark('a definition under $defs')}"))
    about = f"File a report. {prompts.filler(_WORDY_CHARS)}{mark('the end of a long description')}"
    return tool("file_report", about, properties, required=["mode"], **{"$defs": {"Owner": owner}})
