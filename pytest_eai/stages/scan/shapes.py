"""The features that a request can have besides its task, and the conversation that has them."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_eai.records.values import JsonObject
from pytest_eai.stages.scan import prompts
from pytest_eai.stages.scan.client import Question
from pytest_eai.stages.scan.prompts import ODD_ARGUMENTS, tool
from pytest_eai.stages.scan.rewrites import REWRITES, UNASKED, UNUSUAL

# A level for each feature that is not at its plainest. The plainest request is one user message,
# unstreamed, with the negotiated settings.
Shape = Mapping[str, str]

# The probes whose requests vary those of the others.
DRAWN, EQUIVALENT = "drawn values", "equivalent requests"
RARE_VALUES = "rare values"  # they go together, and then apart if that shows anything

LOOPS = ("finished", "open", "steps", "pair")
# Stretches of history that a tidy chat never has, and that one request can hold all of. The letters
# are turns: see `Conversation._stretch`.
STRETCHES = {
    "greeting": ("after an opening assistant message", "A"),
    "silent": ("after an empty assistant message", "Ua"),
    "mute": ("after an empty user message", "uA"),
    "thought": ("after a turn with only reasoning", "Ut"),
    "drafted": ("after an answer that opens with its reasoning", "UD"),
    "bare_call": ("after a call with no arguments", "UcA"),
    "null_call": ("after a call whose arguments are null", "UnA"),
    "cut_call": ("after a call whose arguments were cut short", "UbA"),
    "null_thought": ("after a turn with reasoning and null content", "UT"),
    "reminded": ("after a system message that follows a result", "UCSA"),
    "unanswered": ("after a call that got no result", "UX"),
    "many_results": ("after five parallel calls", "UPA"),
}

# Each level, as a finding's trigger names it.
FEATURES: dict[str, dict[str, str]] = {
    "stream": {"on": "streamed"},
    "system": {
        "one": "with a system prompt",
        "two": "with two system messages",
        "late": "with a system message after the first turn",
        "developer": "with a developer message",
    },
    "content": {"parts": "with content as a list of parts"},
    "history": {
        "chat": "after earlier turns",
        "finished": "after a finished tool loop",
        "open": "after a tool result",
        "steps": "after two steps of a tool loop",
        "pair": "after the results of parallel calls",
    },
    "beside": {
        "empty": "with empty content beside an earlier call",
        "text": "with text beside an earlier call",
    },
    "ids": {"long": "with call ids in OpenAI's format"},
    "replay": {
        "own": "with reasoning sent back",
        "other": "with reasoning sent back under its other name",
    },
    "tools": {"one": "with tools on offer", "many": "with several tools on offer"},
    "strict": {"on": "with strict tools"},
    "thinking": {
        "lower": "at a lower effort",
        "off": "with thinking off",
        "unset": "with no effort named",
        "medium": "at the effort medium",
        "high": "at the effort high",
    },
    "sampling": {"greedy": "at temperature 0", "unset": "with no sampling settings"},
    "stop": {"unmet": "with a stop string"},
    # Those of single probes.
    "calls": {
        "two": "with a second call",
        "three": "with three calls",
        "same": "with two calls to one tool",
        "many": "with twelve calls",
        "twin": "with two calls that are alike",
    },
    "preamble": {"on": "with text before the call"},
    "names": {
        "long": "with long names that hold hyphens",
        "reserved": "with parameters named like schema keywords",
        "foreign": "with non-ASCII parameter names",
        "odd": "with unusual names",
        "builtin": "with tools named like built-in ones",
    },
    "optional": {"on": "with optional parameters"},
    "choice": {
        "required": "with tool_choice required",
        "named": "with a named tool_choice",
        "none": "with tool_choice none",
    },
    "format": {
        "flat": "with a response schema",
        "nested": "with a nested response schema",
        "object": "with JSON mode",
    },
    "root": {
        "list": "with an array as the whole answer",
        "word": "with a string as the whole answer",
        "any": "with any object as the whole answer",
    },
    "schema": {
        "rich": "with a nested tool schema",
        "keywords": "with described parameters that are named like schema keywords",
    },
    "speakers": {"on": "with a question about who said what"},
    "prefill": {"on": "with a closing assistant message"},
    "bare": {"on": "with a call that takes no arguments"},
    "limit": {"none": "with no output limit"},
    "spelling": {"other": "with the limit under its other name"},
    "stops": {
        "several": "with several stop strings",
        "string": "with `stop` as a string",
        "odd": "with marks and other scripts in a stop string",
        "near": "with an ending that begins a stop string",
        "blank": "with a blank line as the last of four stop strings",
    },
    "again": {
        "on": "after the same messages with another schema",
        "tools": "after the same messages with other tools",
        "history": "after the same question in another conversation",
        "same": "after the very same request",
        "longer": "after the same conversation with a turn more",
        "mode": "after the same request in the other mode",
        "limit": "with an output limit just above the reply's length",
    },
    "place": {
        "turns": "with many turns",
        "system": "with a long system prompt",
        "result": "with a long tool result",
        "tools": "with very many tools",
    },
    "via": {"result": "in a tool's result", "json": "in a tool's result that is JSON"},
    "order": {"swapped": "with results in another order than their calls"},
    "keys": {"swapped": "with arguments in another order than the schema's"},
    "fit": {
        "wide": "with wide bounds on each value",
        "tight": "with bounds that each value just meets",
        "enum": "with each value in an enum",
        "nullable": "with each value nullable",
        "ref": "with each value's schema under $ref",
    },
    "result": {
        "empty": "after a tool gave an empty result",
        "nothing": "after a tool found nothing",
        "error": "after a tool gave an error",
    },
    "own": {"on": "after its own answer"},
    "prefix": {"shared": "with a long opening that other requests share"},
    "crowd": {"on": "with dozens of tools on offer"},
    "turns": {
        "users": "with two user messages in a row",
        "assistants": "with two assistant messages in a row",
        "interrupted": "with a user message straight after a result",
        "blank": "after an empty result",
        "pending": "with a closing assistant message that has a call",
        "closing": "with a closing system message",
        "no_user": "with no user message",
    },
    **{name: {"on": words} for name, (words, _) in STRETCHES.items()},
    **{name: {"on": rewrite.words} for name, rewrite in REWRITES.items()},
}
EFFORTS = ("unset", "medium", "high")  # levels of thinking that need an endpoint with efforts
# Ordinary traffic has none of these, so a miss fails only beside a reference that is free of it.
RARE_FEATURES = {
    *UNUSUAL,
    *STRETCHES,
    *("root", "names:builtin", "schema:keywords", "stops:blank", "again:limit"),
    *("turns:closing", "turns:no_user"),
}
# Sound models and templates may fail at these, so that only a reference can tell.
DEMANDING = {
    "via",
    "keys",
    "fit",
    "result",
    "own",
    "calls:many",
    "calls:twin",
    "names:odd",
    "again:same",
    "again:mode",
    *RARE_FEATURES,
}
COMMON = tuple(FEATURES)[: tuple(FEATURES).index("calls")]
# The plainer features that a request has too, for having one of these.
PLAINER = {
    "system:two": ["system:one"],
    "system:late": ["system:one", "history:chat"],
    "history:finished": ["history:open", "history:chat"],
    "history:steps": ["history:open"],
    "history:pair": ["history:open"],
    "history:open": ["tools:one"],
    "tools:many": ["tools:one"],
    "calls:three": ["calls:two"],
    "calls:same": ["calls:two"],
    "calls:many": ["calls:same"],
    "calls:twin": ["calls:same"],
    **{f"result:{level}": ["history:open"] for level in FEATURES["result"]},
    "prefix:shared": ["system:one"],
    "crowd:on": ["tools:many"],
    "format:nested": ["format:flat"],
    "schema:rich": ["tools:one"],
    "schema:keywords": ["tools:one"],
    "again:limit": ["again:same"],
    "place:turns": ["history:chat"],
    "place:system": ["system:one"],
    "place:result": ["history:finished"],
    "place:tools": ["tools:many"],
    "via:json": ["via:result"],
    "via:result": ["history:open"],
    "turns:assistants": ["history:chat"],
    "turns:interrupted": ["history:open"],
    "turns:blank": ["history:finished"],
    "turns:pending": ["tools:one"],
}
WORDS = {f"{name}:{level}": words for name in FEATURES for level, words in FEATURES[name].items()}
# What some cases have built in, whatever their shape.
IN_A_CALL = "in a call"
IN_A_PLAIN_CALL = "in a plain call"
IN_A_LONG_REPLY = "in a long reply"
IN_AN_AGENT_RUN = "in an agent run"
LOW_LIMIT = "with a low output limit"
STOP_IS_MET = "with a stop string that is met"
CONSTRAINED = "with a forced call or a response format"
IMPLIED = {WORDS[each]: [WORDS[one] for one in plainer] for each, plainer in PLAINER.items()} | {
    IN_A_CALL: [WORDS["tools:one"]],
    IN_A_PLAIN_CALL: [IN_A_CALL, WORDS["history:finished"]],
    STOP_IS_MET: [WORDS["stop:unmet"]],
    **{
        WORDS[each]: [CONSTRAINED]
        for each in ("choice:required", "choice:named", "format:flat", "format:object")
    },
}
# Every endpoint must take these. A refusal of any other is listed, and fails nothing.
_ESSENTIAL = {
    *("stream:on", "system:one", "tools:one", "tools:many", "calls:two", "calls:three"),
    *("calls:same", "history:chat", "history:finished", "history:open", "history:steps"),
}
# The ways to turn thinking off: an open server's, then those of makers' own APIs.
THINKING_OFF: tuple[JsonObject, ...] = (
    {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
    {"thinking": {"type": "disabled"}},
    {"reasoning_effort": "none"},
)
OTHER_NAME = ", under the other field name"
_NEVER_WRITTEN = "\n@@end@@"
_SYSTEM = "You are a careful assistant. Do exactly what the user asks."
_LOOKUP_FIRST = "First look up the topic. Once you have the result, do this:\n"
_RESULTS = {
    "empty": "",
    "nothing": '{"results": [], "note": "No matches found."}',
    "error": "Error: the lookup timed out.\nTraceback (most recent call last):\n  TimeoutError",
}
_SHARED_CHARS = 2400  # over two blocks of any cache
_MANY_TOOLS, _DOZENS = 6, 40
_TURNS_WITH_A_CALL = ("interrupted", "blank", "pending")


def without_conflicts(shape: Shape) -> Shape:
    """Drops the features that would change nothing beside the others, or contradict them."""
    get = shape.get
    loop = get("history") in LOOPS
    void = {
        "beside": not loop,
        "ids": not loop,
        "replay": not get("history"),
        "preamble": bool(get("choice")),
        "calls": get("choice") == "named",
        "prefill": get("history") in LOOPS[1:],
        "place": not get("length"),
        "order": not get("via"),
        "result": get("history") not in LOOPS[1:],
    }
    return {name: level for name, level in shape.items() if not void.get(name)}


def is_optional(feature: str, level: str) -> bool:
    return feature in FEATURES and f"{feature}:{level}" not in _ESSENTIAL


@dataclass
class Conversation:
    """Builds one request. `mark` gives the text to put into a part, by the part's name."""

    shape: Shape
    mark: Callable[[str], str] = lambda part: ""
    chars_per_token: float = 4.0
    opening: str = ""  # starts a long text, so that no earlier request shares its prefix
    reasoning_field: str = "reasoning_content"  # the endpoint's own
    lower_effort: str | None = None
    thinking_off: JsonObject = field(default_factory=THINKING_OFF[0].copy)
    result: str = ""  # of the lookup that the task asks for, where the shape has `via`
    _calls: int = field(default=0, init=False)

    def question(
        self,
        task: str,
        tools: Sequence[JsonObject] = (),
        *,
        limit: int | None = None,
        **overrides: object,
    ) -> Question:
        messages, get = self._messages(task), self.shape.get
        offered = self._tools(tools)
        changes: JsonObject = {"strict": bool(get("strict"))}
        if get("replay"):
            changes |= {"replay_field": self.replay_field, "replay_scope": "all"}
        if get("thought") or get("null_thought"):
            changes["replay_scope"] = "all"
        if get("sampling"):
            changes |= {"temperature": 0 if get("sampling") == "greedy" else None, "top_p": None}
        if get("stop"):
            overrides.setdefault("stop", [_NEVER_WRITTEN])
        if get("thinking") == "off":
            changes |= {"reasoning_switch": {}, "reasoning_effort": None}
            overrides |= self.thinking_off
        if get("thinking") == "unset":
            overrides["reasoning_effort"] = None
        efforts = {"lower": self.lower_effort, "medium": "medium", "high": "high"}
        effort = efforts.get(get("thinking", ""))
        asked = Question(messages, offered, bool(get("stream")), limit, effort, changes, overrides)
        for name, rewrite in REWRITES.items():
            asked = rewrite.apply(asked) if name in self.shape else asked
        return replace(asked, exact=True, answer_chars=len(task) + len(self.result))

    @property
    def replay_field(self) -> str:
        own = self.reasoning_field
        if self.shape.get("replay") == "own":
            return own
        return "reasoning" if own == "reasoning_content" else "reasoning_content"

    def _messages(self, task: str) -> list[JsonObject]:
        system, history = self.shape.get("system"), self.shape.get("history")
        messages = []
        shared = f" {prompts.filler(_SHARED_CHARS)}" if "prefix" in self.shape else ""
        if system or shared or self._is_long("system"):
            role = "developer" if system == "developer" else "system"
            part = "the developer message" if system == "developer" else "the system prompt"
            messages.append(self._message(role, part, _SYSTEM + shared + self._long("system")))
        if system == "two":
            messages.append(self._message("system", "a second system message", "Be exact."))
        messages += [
            turn for name in STRETCHES if name in self.shape for turn in self._stretch(name)
        ]
        if self._is_long("turns"):
            for passage in self._passages(40):
                messages += [*prompts.said(passage), {"role": "assistant", "content": "Noted."}]
        if history in ("chat", "finished") or system == "late" or self._is_long("result"):
            messages += self._earlier_turn(history == "finished" or self._is_long("result"))
        if system == "late":
            messages.append(self._message("system", "a late system message", "Be exact."))
        messages += self._odd_turns()
        is_open = history in LOOPS[1:]
        task = self._long(None) + (_LOOKUP_FIRST if is_open else "") + task
        asker = "system" if self.shape.get("turns") == "no_user" else "user"
        messages.append(self._message(asker, "the question", task, marked_first=True))
        if is_open:
            messages += self._step("this loop", 2 if history == "pair" else 1)
        if history == "steps":
            messages += self._step("this loop", 1, "the second step's ")
        if level := self.shape.get("result"):
            messages[-1]["content"] = _RESULTS[level]
        if self.shape.get("via"):
            messages += self._looked_up()
        if self.shape.get("turns") == "pending":
            messages += self._step("this loop", 1, "a closing call's ", is_blank=True)[:1]
        if self.shape.get("turns") == "closing":
            messages.append(self._message("system", "a late system message", "Be exact."))
        if self.shape.get("prefill"):
            messages.append(self._message("assistant", "a closing assistant message", "Here:"))
        return messages

    def _odd_turns(self) -> list[JsonObject]:
        """Writes turns in an order that agents send, and that a tidy chat never has."""
        level = self.shape.get("turns")
        if level in (None, "pending", "closing", "no_user"):
            return []
        turns = [self._message("user", "an earlier user message", "I have a question.")]
        if level in ("interrupted", "blank"):
            turns += self._step("an earlier loop", 1, is_blank=level == "blank")
        if level == "assistants":
            turns.append(self._message("assistant", "the first of two answers", "One moment."))
        if level in ("assistants", "blank"):
            turns.append(self._message("assistant", "an earlier answer", "Go ahead."))
        return turns

    def _stretch(self, name: str) -> list[JsonObject]:
        """Writes a stretch's turns: U and A are the user's and the assistant's text, and u and a
        are empty. D has reasoning in its text, and t and T nothing else. S is a system message.
        The others make calls."""
        words, letters = STRETCHES[name]
        where, turns = words.replace("after", "in a stretch with", 1), []
        for letter in letters:
            role = "user" if letter in "Uu" else "assistant"
            if letter in "UAD":
                text = "<think>It is a greeting.</think>Hello." if letter == "D" else "Hello."
                turns.append(self._message(role, f"the {role}'s text {where}", text))
            elif letter == "S":
                turns.append({"role": "system", "content": "Be brief."})
            elif letter in "uatT":
                thought = {self.reasoning_field: "I should wait."} if letter in "tT" else {}
                turns.append({"role": role, "content": None if letter == "T" else "", **thought})
            else:
                count = 5 if letter == "P" else 1
                ids = [f"{name.replace('_', '')[:7]:0<8}{n}" for n in range(count)]
                odd = {"c": "{}", "n": ODD_ARGUMENTS["null"], "b": ODD_ARGUMENTS["cut"]}
                arguments = odd.get(letter, '{"topic": "office hours"}')
                function = {"name": "lookup", "arguments": arguments}
                calls = [{"id": each, "type": "function", "function": function} for each in ids]
                turns.append({"role": role, "content": None, "tool_calls": calls})
                for n, call_id in enumerate(ids if letter != "X" else (), 1):
                    result = self._message("tool", f"result {n} {where}", "Open.")
                    turns.append(result | {"tool_call_id": call_id})
        return turns

    def _looked_up(self) -> list[JsonObject]:
        """Writes the call that the task asks for and its result, and perhaps another's first."""
        turn, *results = self._step("this loop", 2 if "order" in self.shape else 1)
        turn["tool_calls"][0]["function"]["arguments"] = json.dumps({"topic": prompts.NOTE})
        results[0]["content"] = self.result
        return [turn, *results[::-1]]

    def _earlier_turn(self, with_call: bool) -> list[JsonObject]:
        asked = self._message("user", "an earlier question", "Is the office open today?")
        step = self._step("an earlier loop", 1) if with_call else []
        answer = self._message("assistant", "an earlier answer", "Yes, it is open.")
        return [asked, *step, answer | self._reasoning("the reasoning of an earlier answer")]

    def _step(
        self, loop: str, count: int, whose: str = "", *, is_blank: bool = False
    ) -> list[JsonObject]:
        calls, results = [], []
        for n in range(count):
            self._calls += 1
            # Nine letters and digits are what Mistral's templates insist on.
            call_id = f"lookup00{self._calls}"
            if self.shape.get("ids"):
                call_id = f"call_Xk29fJq7LmN4pRs8TuVw3yZ{self._calls}"
            which = "a parallel call's " if n else whose or "a call's "
            topic = f"office hours{self.mark(f'{which}arguments')}"
            function = {"name": "lookup", "arguments": json.dumps({"topic": topic})}
            calls.append({"id": call_id, "type": "function", "function": function})
            text = f"Open from nine to five.{self._long('result')}"
            blank = {"role": "tool", "content": ""}
            result = blank if is_blank else self._message("tool", f"{which}result", text)
            results.append(result | {"tool_call_id": call_id})
        turn: JsonObject = {"role": "assistant", "content": None}
        if self.shape.get("beside") == "text":
            turn = self._message("assistant", "the text beside a call", "I will look it up.")
        elif self.shape.get("beside"):
            turn["content"] = ""
        reasoning = self._reasoning(f"{whose or 'the '}reasoning in {loop}")
        return [{**turn, **reasoning, "tool_calls": calls}, *results]

    def _reasoning(self, part: str) -> JsonObject:
        if not self.shape.get("replay"):
            return {}
        if self.shape["replay"] == "other":
            part += OTHER_NAME
        return {self.replay_field: f"I should check the hours.{self.mark(part)}"}

    def _message(self, role: str, part: str, text: str, marked_first: bool = False) -> JsonObject:
        in_parts = self.shape.get("content")
        lead = (
            f"Please note.{self.mark(f'{part}, in the first of two parts')}\n" if in_parts else ""
        )
        mark = self.mark(part)
        text = f"{mark.strip()}\n{text}" if marked_first and mark else text + mark
        parts = [{"type": "text", "text": each} for each in (lead, text)]
        return {"role": role, "content": parts if in_parts else text}

    def _tools(self, own: Sequence[JsonObject]) -> list[JsonObject]:
        level = "many" if "crowd" in self.shape else self.shape.get("tools")
        has_loop = self.shape.get("history") in LOOPS or self._is_long("result")
        has_loop |= "via" in self.shape or self.shape.get("turns") in _TURNS_WITH_A_CALL
        before, after = [], []
        if has_loop or level == "many" or (level and not own):
            about = self.mark("a tool's description")
            topic = "What to look up." + self.mark("a parameter's description")
            schema = {"topic": {"type": "string", "description": topic}}
            before.append(tool("lookup", f"Look up a topic.{about}", schema))
        passages = self._passages(130) if self._is_long("tools") else []
        if level == "many" and not passages:
            count = _DOZENS if "crowd" in self.shape else _MANY_TOOLS
            passages = [UNASKED] * (count - 1)
            passages[-1] += self.mark("the last tool's description")
        for n, passage in enumerate(passages[:120]):  # OpenAI takes 128
            after.append(tool(f"archive_{n}", passage, {"path": {"type": "string"}}))
        return [*before, *own, *after]

    def _is_long(self, place: str | None) -> bool:
        return "length" in self.shape and self.shape.get("place") == place

    def _long(self, place: str | None) -> str:
        return "\n".join(["", *self._passages(200), "", ""]) if self._is_long(place) else ""

    def _passages(self, tokens_each: int) -> list[str]:
        """Writes a long prompt's passages, and marks five. A message or a tool adds tokens."""
        length, place = int(self.shape["length"]), self.shape.get("place")
        framing = {"turns": 20, "tools": 60}.get(place or "", 0)
        count = max(5, min(length // (tokens_each + framing), 300 if place == "turns" else length))
        chars = int(max(10, length / count - framing) * self.chars_per_token)
        passages = [prompts.filler(chars, n) for n in range(count)]
        for quarter, where in enumerate(
            ("start", "first quarter", "middle", "last quarter", "end")
        ):
            passages[quarter * (count - 1) // 4] += self.mark(f"the {where} of a long prompt")
        passages[0] = f"{self.opening} {passages[0]}".strip()
        return passages
