"""A rendered prompt, read back into messages and tools. What a server left out of it is gone."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from pytest_eai.records.values import JsonObject

_EFFORT = r"Reasoning(?: Effort)?: (\w+)"
_XML_TOOLS = r"# Tools\n.*?<tools>\n(\{.*?)\n</tools>(?:.*?</IMPORTANT>|.*?</tool_call>)"
_DEEPSEEK_TOOLS = r"## Tools\n.*?### Available Tool Schemas\n\n(.*?)\n\nYou MUST strictly [^\n]*"
_HARMONY_TOOLS = r"# Tools\n\n## functions\n\nnamespace functions \{\n(.*)\} // namespace functions"
_TYPES = {"string": "string", "number": "number", "boolean": "boolean", "{": "object"}


@dataclass
class Conversation:
    messages: list[JsonObject] = field(default_factory=list)
    tools: list[JsonObject] = field(default_factory=list)
    effort: str | None = None

    def add(self, role: str, text: str) -> None:
        if role == "system" and not text.strip():
            return
        self.messages.append({"role": role, "content": text.strip() if role == "system" else text})

    def add_assistant(
        self, content: str, reasoning: str, calls: Iterable[tuple[str, str]] = ()
    ) -> None:
        message: JsonObject = {"role": "assistant", "content": content.strip()}
        if reasoning.strip():
            message["reasoning_content"] = reasoning.strip()
        if functions := [{"name": name, "arguments": arguments} for name, arguments in calls]:
            message["tool_calls"] = [{"type": "function", "function": each} for each in functions]
        self.messages.append(message)

    def add_results(self, text: str, pattern: str) -> None:
        """A turn that may hold tool results among the user's words."""
        pieces = re.split(pattern, text, flags=re.DOTALL)
        for position, piece in enumerate(pieces):
            if position % 2:
                self.add("tool", piece)
            elif piece.strip() or len(pieces) == 1:
                self.add("user", piece)

    def take_effort(self, text: str, rest_of_it: str = "") -> str:
        if found := re.match(_EFFORT + rest_of_it, text, re.DOTALL):
            self.effort = found[1].lower()
        return text[found.end() :] if found else text

    def take_json_tools(self, text: str, pattern: str) -> str:
        """Returns the text without its list of tools, which has a line of JSON for each."""
        found = re.search(pattern, text, re.DOTALL)
        if not found:
            return text
        for line in filter(str.strip, found[1].split("\n")):
            tool = json.loads(line)
            self.tools.append({"type": "function", "function": tool.get("function", tool)})
        return text[: found.start()] + text[found.end() :]


def read_prompt(prompt: str) -> Conversation:
    """Any family's layout is understood, as an able model copes with another's template."""
    readers = {
        "[gMASK]": _read_glm,
        "<|start|>": _read_harmony,
        "<｜begin▁of▁sentence｜>": _read_deepseek,
        "<|im_start|>": _read_chatml,
    }
    conversation = Conversation()
    for opening, read in readers.items():
        if prompt.lstrip().startswith(opening):
            read(prompt, conversation)
    if not conversation.messages:
        conversation.add("user", prompt)
    return conversation


def _all(pattern: str, text: str) -> list[tuple[str, ...]]:
    return [found.groups() for found in re.finditer(pattern, text, re.DOTALL)]


def _read_turn(conversation: Conversation, text: str, start: str, call: str, pair: str) -> None:
    """An earlier turn of the model's, whose calls begin with `start`."""
    reasoning, _, said = text.partition("</think>") if "</think>" in text else ("", "", text)
    content, _, _ = said.partition(start)
    calls = [
        (name, json.dumps({key: _value(value) for key, value in _all(pair, body)}))
        for name, body in _all(call, said)
    ]
    conversation.add_assistant(content, reasoning.replace("<think>", "", 1), calls)


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _read_glm(prompt: str, conversation: Conversation) -> None:
    marker = r"<\|(system|user|assistant|observation)\|>"
    _, *pieces = re.split(marker, prompt)
    turns = list(zip(pieces[::2], pieces[1::2], strict=True))
    for role, text in turns[:-1] if turns and turns[-1][0] == "assistant" else turns:
        if role == "system":
            text = conversation.take_json_tools(conversation.take_effort(text), _XML_TOOLS)
            conversation.add(role, text)
        elif role == "assistant":
            call = r"<tool_call>([^<]*)(.*?)</tool_call>"
            pair = r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>"
            _read_turn(conversation, text, "<tool_call>", call, pair)
        elif role == "observation":
            conversation.add_results(text, r"<tool_response>(.*?)</tool_response>")
        else:
            conversation.add(role, text)


def _read_chatml(prompt: str, conversation: Conversation) -> None:
    for role, text in _all(r"<\|im_start\|>(\w+)\n(.*?)(?:<\|im_end\|>|\Z)", prompt):
        if role == "user":
            conversation.add_results(text, r"<tool_response>\n(.*?)\n</tool_response>")
        elif role == "assistant":
            call = r"<tool_call>\n<function=(.*?)>(.*?)</function>\n</tool_call>"
            pair = r"<parameter=(.*?)>\n(.*?)\n</parameter>"
            _read_turn(conversation, text, "<tool_call>", call, pair)
        else:
            conversation.add(role, conversation.take_json_tools(text, _XML_TOOLS))
    if conversation.messages and conversation.messages[-1]["role"] == "assistant":
        conversation.messages.pop()  # the turn to be written


def _read_deepseek(prompt: str, conversation: Conversation) -> None:
    marker = r"(<｜User｜>|<｜Assistant｜>|<｜(?:begin|end)▁of▁sentence｜>)"
    _, *pieces = re.split(marker, prompt)
    turns = list(zip(pieces[::2], pieces[1::2], strict=True))
    for opening, text in turns[:-1] if turns[-1][0] == "<｜Assistant｜>" else turns:
        if opening == "<｜Assistant｜>":
            call = r'<｜DSML｜invoke name="(.*?)">(.*?)</｜DSML｜invoke>'
            pair = r'<｜DSML｜parameter name="(.*?)" string="\w+">(.*?)</｜DSML｜parameter>'
            _read_turn(conversation, text, "<｜DSML｜tool_calls>", call, pair)
        elif opening == "<｜User｜>":
            text = conversation.take_json_tools(text, _DEEPSEEK_TOOLS)
            conversation.add_results(text, r"<tool_result>(.*?)</tool_result>")
        else:
            text = conversation.take_effort(text, r".*?\n\n")
            conversation.add("system", conversation.take_json_tools(text, _DEEPSEEK_TOOLS))


def _read_harmony(prompt: str, conversation: Conversation) -> None:
    reasoning = preamble = ""
    turn = r"<\|start\|>(.*?)<\|message\|>(.*?)(?:<\|(?:end|call|return)\|>|\Z)"
    for header, text in _all(turn, prompt):
        if header == "system":
            if effort := re.search(_EFFORT, text):
                conversation.effort = effort[1]
            # A server may put the user's system message where the model's identity stands.
            identity = text.partition("Knowledge cutoff")[0]
            conversation.add(header, re.sub(r"You are ChatGPT[^\n]*", "", identity))
        elif header == "developer":
            if tools := re.search(_HARMONY_TOOLS, text, re.DOTALL):
                conversation.tools += _typescript_tools(tools[1])
                text = text.replace(tools[0], "")
            conversation.add("system", text.replace("# Instructions\n\n", "", 1))
        elif header == "user":
            conversation.add(header, text)
        elif not header.startswith("assistant"):
            quoted = _value(text)  # the Jinja template writes a result as a JSON string
            conversation.add("tool", quoted if isinstance(quoted, str) else text)
        elif called := re.search(r"to=functions\.([^\s<]+)", header):
            conversation.add_assistant(preamble, reasoning, [(called[1], text)])
            reasoning = preamble = ""
        elif "analysis" in header:
            reasoning += text
        elif "commentary" in header:
            preamble += text
        else:
            conversation.add_assistant(preamble + text, reasoning)
            reasoning = preamble = ""


def _typescript_tools(text: str) -> list[JsonObject]:
    """Each parameter keeps its whole declaration as its description."""
    tools = []
    for comment, name, body in _all(r"(?m)(.*?)^type (\S+) = (.*?) => any;", text):
        properties, required = {}, []
        declaration = r"(?m)((?:^//[^\n]*\n)*)^([^\s/:?}|]+)(\??):(.*?)(?=^//|^[^\s/:?}|]+\??:|\Z)"
        for about, key, optional, kind in _all(declaration, body.removeprefix("(_: {")):
            properties[key] = _typescript_schema(kind) | {"description": _plain(about + kind)}
            required += [] if optional else [key]
        parameters = {"type": "object", "properties": properties, "required": required}
        function = {"name": name, "description": _plain(comment), "parameters": parameters}
        tools.append({"type": "function", "function": function})
    return tools


def _typescript_schema(kind: str) -> JsonObject:
    kind = re.sub(r"//[^\n]*", "", kind).strip().removesuffix("})").strip(",\n ")
    if kind.endswith("[]"):
        return {"type": "array"}
    if kind.startswith('"'):
        return {"type": "string", "enum": re.findall(r'"([^"]*)"', kind)}
    return next(({"type": name} for word, name in _TYPES.items() if kind.startswith(word)), {})


def _plain(comment: str) -> str:
    return comment.replace("// ", "").strip()
