"""Does what the model writes reach the client? Calls are dictated, and compared exactly."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pytest_eai.diagnosis.reply_faults import broken_format, call_as_text, unparsed_call
from pytest_eai.records.reply import Reply, ToolCall
from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan import grammars, prompts, values
from pytest_eai.stages.scan.asking import Asker, Case, Codes, Outcome, Untested, Value, empty_answer
from pytest_eai.stages.scan.changes import value_change
from pytest_eai.stages.scan.misses import Miss, Strength, quoted
from pytest_eai.stages.scan.prompts import tool
from pytest_eai.stages.scan.shapes import EQUIVALENT, IN_A_CALL, IN_A_PLAIN_CALL, WORDS, Shape

_AMBIGUOUS = {name for name, kind in values.RARE.items() if kind.ambiguous}
_COUNTS = {"": 1, "two": 2, "three": 3, "same": 2, "many": 12, "twin": 2}
_TO_ONE_TOOL = ("same", "many", "twin")
_TOOLS = ("save_record", "update_entry", "send_report")
_BUILT_IN = ("python", "web_search", "Read")
_NAMES = {
    "": ("ticket", "payload", "detail", "extra", "amount", "body", "choice"),
    "long": ("ticketId", "file-path", "oldString", "x-trace-id", "_meta", "new_text_2", "URL"),
    "reserved": ("id", "type", "name", "properties", "arguments", "description", "required"),
    "foreign": ("编号", "内容", "größe", "имя", "名前", "clé", "값"),
    "odd": ("a.id", "max results", "filter[x]", "$top", "2fa", "ns:key", "-n"),
}
_LONGEST_NAME = 64
_LONG_ENOUGH = 150  # tokens; a long text takes more in any tokenizer


class _Wanted(NamedTuple):
    name: str
    arguments: JsonObject
    given: dict[str, Value]  # by parameter


def values_in(shape: Shape) -> int:
    return 10 if shape.get("calls") in ("two", "three") else 8


@dataclass(frozen=True)
class Dictation(Case):
    is_dictated = True
    occasion = IN_A_CALL

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        wanted, rare = self._wanted(codes), any(kind in values.RARE for kind in self.kinds)
        preamble = f"I am filing {codes()} now." if self.shape.get("preamble") else ""
        write = prompts.hiding_tags if rare else lambda each: json.dumps(each, ensure_ascii=False)
        task = prompts.calls([(call.name, write(call.arguments)) for call in wanted], preamble)
        tools = list({call.name: self._tool(call) for call in wanted}.values())
        choice = tool_choice(self.shape, wanted[0].name)
        exchange, reply = await self.ask(asker, codes, task, tools, **choice)
        found = list(self._misses(reply, wanted, asker))
        if preamble and reply.tool_calls and preamble not in reply.content and not found:
            what = f"the text before a call, {quoted(preamble)}, arrives as {quoted(reply.content)}"
            found.append(Miss("empty-answer", "text-lost", Strength.HINT, what, may_be_sound=True))
        beside = reply.content.replace(preamble, "", 1).strip()
        is_stray = len(beside.split()) == 1 or re.search(rf"\{{|{prompts.CODE}", beside)
        if is_stray and self.probe == EQUIVALENT and not found:  # a model may add a sentence
            what = f"stray text comes beside a call: {quoted(beside)}"
            miss = Miss("tool-markup", "beside", Strength.HINT, what, may_be_sound=True, rare=True)
            found.append(miss)
        return Outcome(self, exchange, found)

    def prevailing(self, common: Sequence[Miss], own: Sequence[Miss]) -> Sequence[Miss]:
        kind, *others = [kind for kind in self.kinds if kind in values.RARE] or [""]
        if not kind:
            # The grammar of a forced call may allow only plain names, which few requests mind.
            is_rare = "choice" in self.shape and self.shape.get("names") in ("long", "foreign")
            return [
                replace(miss, rare=True) if is_rare and miss.code == "tool-arguments" else miss
                for miss in common or own
            ]
        # Such a value holds the very markers that replies are read for.
        blunt = [miss for miss in common if miss.code in ("errors", "cross-talk")]
        if others:  # a miss only has each of them sent apart
            return blunt or own
        common = [miss for miss in common if miss.sign != "special-token"]
        return [
            replace(miss, subject=kind, rare=True) if miss.code != "cross-talk" else miss
            for miss in (blunt or (own and (common or own)))[:1]
            if miss.subject in ("", kind)
        ]

    def focused_on(self, miss: Miss) -> Case:
        if miss.sign != "call-lost" or self.shape.get("calls") in _TO_ONE_TOOL:
            return self
        # The tokens spent on a long last call show that it was written.
        text = Value(values.LONG, "\n".join(f"row {n} of {n * 37}" for n in range(70)))
        return replace(self, given=(*self.given[: _COUNTS[self.shape["calls"]] - 1], text))

    def can_show(self, miss: Miss) -> bool:
        if miss.sign == "call-lost":
            return "calls" in self.shape
        if miss.sign == "text-lost":
            return "preamble" in self.shape
        return super().can_show(miss)

    def simpler(self, miss: Miss) -> Iterator[tuple[str, Case]]:
        steps = super().simpler(miss)
        return (each for each in steps if (miss.sign, each[0]) != ("call-lost", values.LONG))

    def triggers(self, miss: Miss) -> list[str]:
        needed = values.LONG if miss.sign == "call-lost" else miss.subject
        return self.described(self.shape, [kind for kind in self.kinds if kind != needed])

    def _wanted(self, codes: Codes) -> list[_Wanted]:
        level, style = self.shape.get("calls", ""), self.shape.get("names", "")
        ticket, *names = _NAMES.get(style, _NAMES[""])
        count, wanted = _COUNTS[level], []
        for n in range(count):
            name = (_BUILT_IN if style == "builtin" else _TOOLS)[0 if level in _TO_ONE_TOOL else n]
            if style == "long":
                name = f"mcp__issue-tracker__{name.replace('_', '-')}V2"
            if style == "odd":
                name = f"2_{name}".ljust(_LONGEST_NAME, "X")
            # From the end, so that the last value is the last call's.
            own = self.given[::-1][count - 1 - n :: count][::-1]
            given = _named(self.given if level in _TO_ONE_TOOL else own, names)
            arguments = {ticket: codes()} | {key: each.value for key, each in given.items()}
            wanted.append(_Wanted(name, arguments, given))
        if self.shape.get("bare"):
            wanted[0] = _Wanted(f"ping_{codes()[2:]}", {}, {})  # no try may repeat another
        return [wanted[0]] * count if level == "twin" else wanted

    def _schema(self, call: _Wanted) -> JsonObject:
        keys = list(call.arguments)[:: -1 if "keys" in self.shape else 1]
        schemas = {key: call.given.get(key, Value("", "")).schema for key in keys}
        for key, each in call.given.items():
            schemas[key] = grammars.fitted(each.value, each.schema, self.shape.get("fit"))
        more: JsonObject = {"additionalProperties": False}
        if self.shape.get("optional"):
            more["required"] = keys[:1]
            schemas["timeout"] = {"type": "integer", "default": 30}
        used = values.definitions_in(schemas)
        for key in call.given if self.shape.get("fit") == "ref" else ():
            used[key], schemas[key] = schemas[key], {"$ref": f"#/$defs/{key}"}
        if used:
            more["$defs"] = used
        return prompts.record(schemas, **more)

    def _tool(self, call: _Wanted) -> JsonObject:
        return tool(call.name, "Pass the arguments on exactly as given.", **self._schema(call))

    def _misses(self, reply: Reply, wanted: list[_Wanted], asker: Asker) -> Iterator[Miss]:
        if miss := uncalled(reply) or malformed(reply.tool_calls):
            yield miss
            return
        made, names = list(reply.tool_calls), [call.name for call in wanted]
        tickets = [_ticket(call.parsed_arguments() or {}) for call in made]
        if strange := next((call.name for call in made if call.name not in names), None):
            is_other_tool = strange == "lookup" or strange.startswith("archive_")
            strength = Strength.SLIP if is_other_tool else Strength.HINT
            what = f"a call to {quoted(names[0])} arrives as one to {quoted(strange)}"
            yield bad_call("name", strength, what, may_be_sound=is_other_tool)
        elif len(made) < len(wanted):
            yield lost_call(reply, len(wanted), asker.client.thinks)
        elif len(made) > len(wanted):
            what = f"{len(made)} calls come, but {len(wanted)} were asked for"
            yield bad_call("extra-call", Strength.HINT, what)
        elif len({call.id for call in made}) < len(made):
            what = f"several calls have the id {quoted(made[0].id)}"
            yield bad_call("same-id", Strength.PROOF, what)
        elif reply.calls_share_index:
            what = "several streamed calls have one index, so most clients join them into one"
            yield bad_call("same-index", Strength.PROOF, what)
        elif tickets == [_ticket(call.arguments) for call in wanted[::-1]] != tickets[::-1]:
            what = "the calls come in reverse order"
            yield bad_call("call-order", Strength.HINT, what)
        else:
            for call, meant in zip(made, wanted, strict=True):
                yield from self._changes(call.parsed_arguments() or {}, meant, asker)
            finish = reply.finish_reason
            if finish in ("stop", "end_turn") and "choice" not in self.shape:
                what = f"a reply with calls has the finish reason {finish}, which ends most agent"
                what += " loops"
                yield bad_call("finish-reason", Strength.HINT, what, may_be_sound=True)

    def _changes(self, got: JsonObject, wanted: _Wanted, asker: Asker) -> Iterator[Miss]:
        if wanted.arguments and not got:
            what = f"a call to {wanted.name} comes with no arguments"
            yield bad_call("arguments-lost", Strength.HINT, what)
            return
        added = [key for key in got if key not in wanted.arguments]
        lost = [key for key in wanted.arguments if key not in got]
        if added:
            instead = f"in place of {quoted(lost)}" if lost else "unasked"
            what = f"the keys {quoted(added)} arrive {instead}"
            # A model may well spell out a default.
            is_default = added == ["timeout"] and not lost
            yield bad_call("keys", Strength.SLIP, what, may_be_sound=is_default)
            return
        for key, value in wanted.arguments.items():
            kind = wanted.given[key].kind if key in wanted.given else ""
            if key in lost:
                what = f"the argument {quoted(key)}, with the value {quoted(value)}, is lost"
                yield bad_call("value-lost", Strength.SLIP, what, kind, value=value)
            elif change := value_change(value, got[key]):
                untyped = kind in _AMBIGUOUS and not asker.client.profile.typed_calls
                miss = bad_call(change.sign, change.strength, change.what, kind, value=value)
                yield replace(miss, may_be_sound=untyped or _lacks_a_newline(value, got[key]))


@dataclass(frozen=True)
class DictatedJson(Dictation):
    """The same values as an answer, under a schema that they fit and that so does not bind."""

    may_be_refused = True

    @property
    def built_in(self) -> tuple[str, ...]:
        return (WORDS["format:object" if "format" in self.shape else "format:flat"],)

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        (wanted,) = self._wanted(codes)
        task = prompts.WRITE_JSON + json.dumps(wanted.arguments, ensure_ascii=False)
        described = {"name": "record", "schema": self._schema(wanted)}
        bound = {"type": "json_schema", "json_schema": described}
        form = {"type": "json_object"} if "format" in self.shape else bound
        asked = None if "unbound" in self.shape else form
        exchange, reply = await self.ask(asker, codes, task, response_format=asked)
        if reply.content.strip() and not reply.cut and (broken := broken_format(reply, None)):
            return Outcome(self, exchange, [Miss.of(broken, Strength.PROOF, anywhere=True)])
        if not (got := ToolCall("", "", reply.content).parsed_arguments()):
            return Outcome(self, exchange, inconclusive=True)  # which another probe looks into
        changes = self._changes(got, wanted, asker)
        found = [replace(miss, code="structured-output", anywhere=True) for miss in changes]
        return Outcome(self, exchange, found)


@dataclass(frozen=True)
class Repetition(Case):
    """The model is to make an earlier call again, which shows how that call was rendered."""

    occasion = IN_A_PLAIN_CALL

    async def run(self, asker: Asker, codes: Codes) -> Outcome:
        topic, given = f'the "{codes()}" café\nC:\\new', _named(self.given)
        arguments: JsonObject = {"topic": topic, "filter": {"days": [1, 2], "all": True}}
        arguments |= {key: each.value for key, each in given.items()}
        written = json.dumps(arguments, ensure_ascii=not given)  # or their scripts come unasked
        earlier = Reply(tool_calls=(ToolCall("lookup001", "search", written),))
        schema = {"topic": {"type": "string"}, "filter": {"type": "object"}}
        schema |= {key: each.schema for key, each in given.items()}
        task = f"{prompts.CALL_AGAIN}search now, with exactly the same arguments."
        tools = [tool("search", "Search.", schema)]
        question = asker.conversation(self.shape, codes).question(task, tools)
        turns = [*prompts.said("Search for it."), *prompts.with_result(earlier, "Try again later.")]
        turns += [Reply("The search was busy.").as_message(), *question.messages]
        exchange, reply = await asker.ask(replace(question, messages=turns))
        got = reply.tool_calls[0].parsed_arguments() if reply.tool_calls else None
        if got is None or not (change := value_change(arguments, got)):
            return Outcome(self, exchange, inconclusive=got is None)
        # Only if the same arguments come through when dictated is it the history that is mangled.
        dictated = prompts.calls([("search", json.dumps(arguments, ensure_ascii=False))])
        _, control = await asker.ask(replace(question, messages=prompts.said(dictated)))
        if [call.parsed_arguments() for call in control.tool_calls] != [arguments]:
            raise Untested("its arguments do not come through even when they are dictated")
        what = f"an earlier call reaches the model mangled. Repeated, {change.what}"
        miss = Miss("prompt-dropped", "call-mangled", Strength.SLIP, what)
        return Outcome(self, exchange, [miss])


def _named(given: Sequence[Value], names: Sequence[str] = ()) -> dict[str, Value]:
    keys = zip([*names, *(f"field_{n}" for n in range(len(given)))], given, strict=False)
    return {each.value if each.kind in grammars.NAMES else key: each for key, each in keys}


def tool_choice(shape: Shape, name: str) -> JsonObject:
    level = shape.get("choice")
    named = {"type": "function", "function": {"name": name}}
    return {"tool_choice": named if level == "named" else level} if level else {}


def bad_call(sign: str, strength: Strength, what: str, subject: str = "", **flags: Any) -> Miss:
    return Miss("tool-arguments", sign, strength, what, subject, **flags)


def uncalled(reply: Reply) -> Miss | None:
    if reply.cut:
        what = "the model writes on to the output limit, instead of making a call"
        return Miss("repetition", "runs-on", Strength.SLIP, what, may_be_sound=True)
    if reply.tool_calls:
        return None
    if found := call_as_text(reply):
        return Miss.of(found, Strength.SLIP)
    what = f"the text {quoted(reply.content)} comes in place of a call"
    return empty_answer(reply) or Miss("tool-markup", "no-call", Strength.SLIP, what)


def malformed(calls: Sequence[ToolCall]) -> Miss | None:
    found = unparsed_call(calls)
    return Miss.of(found, Strength.HINT) if found else None


def lost_call(reply: Reply, wanted: int, thinks: bool) -> Miss:
    """Describes calls that did not come. Some models make one a turn, but are billed for one."""
    what = f"{len(reply.tool_calls)} of {wanted} calls came"
    usage, written = reply.usage, reply.content + "".join(c.arguments for c in reply.tool_calls)
    thought = usage.reasoning_tokens or len(reply.reasoning) // 2
    unseen = (usage.completion_tokens or 0) - thought - len(written)
    is_billed = unseen > _LONG_ENOUGH and bool(thought or not thinks)
    if is_billed:
        what += f", though {usage.completion_tokens:,} tokens were written"
    return bad_call("call-lost", Strength.HINT, what, may_be_sound=not is_billed)


def _lacks_a_newline(wanted: object, got: object) -> bool:
    """Says whether one outer newline is lost. Some call formats set a value between two."""
    return isinstance(wanted, str) and got in (wanted.removesuffix("\n"), wanted.removeprefix("\n"))


def _ticket(arguments: JsonObject) -> object:
    return next(iter(arguments.values()), None)
