"""Fixed prompts, whose token counts show another tokenizer or template than the reference's."""

import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from pytest_eai.records.faults import remedy_for
from pytest_eai.records.probes import ProbeFinding
from pytest_eai.records.reply import Reply, ToolCall
from pytest_eai.stages.scan import prompts
from pytest_eai.stages.scan.asking import Asker, Case, Codes, Outcome, Untested
from pytest_eai.stages.scan.probes.parts import COUNT_ONLY, count_trust
from pytest_eai.stages.scan.prompts import tool
from pytest_eai.stages.scan.shapes import LOW_LIMIT, Shape

PROBE = "token counts"
BARE = "a bare prompt"
_TOOL = "a tool"
_FOREIGN = "a tool in other scripts"
_LOOP = "a tool loop"
_TEXTS = {
    BARE: "Hello.",
    "prose": f"Hello. {prompts.filler(400)}",
    "digits": "Hello. " + " ".join(str(7**n) for n in range(8, 24)),
    "other scripts": "Hello. " + "今天北京的天气很好。 Привет, мир. naïve café 🎉 " * 4,
    "whitespace": "Hello." + "\n\n\n    \t x  =  1 \r\n" * 12 + "Bye.",
}
_BOUNDED = {"type": "integer", "minimum": 1000, "maximum": 9999999, "multipleOf": 250}
# Each prompt, with the one that it is a step away from.
_SHAPES: dict[str, tuple[Shape, str]] = {
    "a system prompt": ({"system": "one"}, BARE),
    "earlier turns": ({"history": "chat"}, BARE),
    _TOOL: ({"tools": "one"}, BARE),
    "a schema with bounds": ({"tools": "one"}, _TOOL),
    _FOREIGN: ({"tools": "one"}, _TOOL),
    _LOOP: ({"history": "open"}, _TOOL),
    "empty content beside a call": ({"history": "open", "beside": "empty"}, _LOOP),
    "an earlier call's arguments": ({"history": "open"}, _LOOP),
}
# A template or tokenizer that escapes or drops any of these characters changes the count.
_MARKS = f" {string.punctuation} \n\t" * 16
_MARKED = {
    f"punctuation in {part}": (part, base)
    for part, base in {
        "the system prompt": "a system prompt",
        "an earlier answer": "earlier turns",
        "a tool's description": _TOOL,
        "a call's arguments": _LOOP,
        "a call's result": _LOOP,
    }.items()
}
_SHAPES |= {name: (_SHAPES[base][0], base) for name, (_, base) in _MARKED.items()}
PROMPTS = (*_TEXTS, *_SHAPES)
# Hosts frame a whole prompt differently: Groq counts 4 tokens more than Cerebras for gpt-oss.
HOSTS_DIFFER = 8
_FRAMING = 4  # tokens that they count differently in one part of it
_TOOL_FRAMING = 0.2  # servers add and drop keys such as "strict"


@dataclass(frozen=True)
class Count(Case):
    name: str = BARE

    @property
    def built_in(self) -> tuple[str, ...]:
        shape = _SHAPES.get(self.name, ({}, ""))[0]
        return LOW_LIMIT, *self.shaped(**shape).described(shape, ())

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        if await count_trust(asker, False) == "none" or asker.leaves_out_cached:
            raise Untested("it does not report whole counts of prompt tokens")
        tools = []
        if self.name == "a schema with bounds":
            tools = [tool("lookup", "Look up a topic.", dict.fromkeys("abcd", _BOUNDED))]
        elif self.name == _FOREIGN:
            tools = [tool("lookup", _TEXTS["other scripts"], {"topic": {"type": "string"}})]
        shape = _SHAPES.get(self.name, ({}, ""))[0]
        marked = _MARKED.get(self.name, ("",))[0]
        question = asker.conversation(
            shape, codes, lambda part: _MARKS * (part == marked)
        ).question(_TEXTS.get(self.name, "Hello."), tools, limit=COUNT_ONLY)
        if self.name == "an earlier call's arguments":
            call = ToolCall("lookup001", "lookup", '{"topic": "' + 'a \\"b\\"\\n' * 15 + '"}')
            asked, _, result = question.messages
            turn = Reply(tool_calls=(call,)).as_message() | {"content": None}
            question = replace(question, messages=[asked, turn, result])
        exchange, reply = await asker.ask(question)
        if reply.usage.prompt_tokens:
            asker.measures[self.name] = reply.usage.prompt_tokens
            asker.samples[self.name] = exchange
        return Outcome(self, exchange, detail="the counts are kept, to compare with a reference's")


def count_findings(
    ours: Mapping[str, float], theirs: Mapping[str, float]
) -> Iterator[ProbeFinding]:
    gaps = {name: ours[name] - theirs[name] for name in PROMPTS if name in ours and name in theirs}
    is_explained = False  # by a plainer prompt, which comes first
    for name, gap in gaps.items():
        base = _SHAPES[name][1] if name in _SHAPES else BARE
        if base not in gaps or (is_explained and name in _MARKED):
            continue
        what = f"a request with {name} has {ours[name]:,.0f} prompt tokens here, but "
        what += f"{theirs[name]:,.0f} at the reference"
        finding = ProbeFinding("prompt-template", "count", what, subject=name)
        if name == BARE and gap:
            remedy = remedy_for("prompt-template", "framing")
            slight = ("slightly",) if abs(gap) <= HOSTS_DIFFER else ()
            yield replace(finding, remedy=remedy, rare=bool(slight), triggers=slight)
        elif name in _TEXTS and abs(gap - gaps[base]) > _FRAMING:
            is_explained = True
            yield replace(finding, remedy=remedy_for("prompt-template", "tokenizer"))
        elif name in _SHAPES:
            allowed = max(_FRAMING, _TOOL_FRAMING * abs(theirs[name] - theirs[base]))
            allowed = _FRAMING if name in _MARKED else allowed
            # A template's default system prompt gives way to the request's.
            if min(abs(gap - gaps[base]), abs(gap)) > allowed:
                is_explained = True
                is_rare = name in _MARKED  # sound hosts escape JSON in their own ways
                remedy = remedy_for("prompt-template")
                yield replace(finding, remedy=remedy, rare=is_rare, fails_if_new=is_rare)
