"""The `traffic` kind: logged requests with no answers, scored by agreement with the reference.

A reply is read into digests, which are equal where two replies agree.
"""

import json
import string
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from pytest_eai.kinds.base import Chat, Kind, Rehearsal
from pytest_eai.kinds.defaults import parameters_of, without_defaults
from pytest_eai.kinds.entry import chosen_tasks, option, sampling, task_file
from pytest_eai.kinds.final_answer import answer_value
from pytest_eai.kinds.schemas import fits
from pytest_eai.records.agreement import HASH_CHARS, SKETCH_SIZE, Form, Gist
from pytest_eai.records.reply import Reply, ToolCall
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Task
from pytest_eai.records.values import JsonObject, digest, texts_in

DEFAULT_SAMPLE = 300

_DIGEST_CHARS = 16
_LONGEST_WORD_BYTES = 24  # some languages write no spaces
_FREE_TEXT = "\0text"
# Bytes, so that it is most of an English word, and two characters where no spaces are written.
_PART_BYTES = 5
_SKETCHED_CHARS = 20_000  # of a text's beginning
_PUNCTUATION_TO_SPACES = str.maketrans(string.punctuation, " " * len(string.punctuation))


class Traffic(Kind):
    """A task's `expected` holds the request's own settings, such as its `response_format`."""

    name = "traffic"
    by_agreement = True
    confidential = True

    def __init__(self) -> None:
        self._left_out: dict[str, str] = {}  # by eval

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        from pytest_eai.config.logged_requests import read_traffic

        path = task_file(spec, options=("sample", "seed", "quote"))
        size, seed = sampling(spec, DEFAULT_SAMPLE)
        tasks, self._left_out[spec.name] = read_traffic(path, size, seed, spec.ids)
        return chosen_tasks(tasks, spec)

    def left_out(self, spec: EvalSpec) -> str:
        return self._left_out[spec.name]

    def is_confidential(self, spec: EvalSpec) -> bool:
        return not option(spec, "quote", bool)

    async def attempt(self, task: Task, chat: Chat) -> Gist:
        return gist_of(await chat.ask(task.messages, task.tools, settings=task.expected), task)

    def rehearse(self, task: Task, messages: Sequence[JsonObject], *, correct: bool) -> Rehearsal:
        """A right reply is the model's usual one. A wrong one has other values."""
        variant = 1 if correct else 2
        if function := _usual_function(task):
            arguments = _example({"type": "object", **(function.get("parameters") or {})}, variant)
            return Rehearsal(calls=((function["name"], arguments),))
        if (schema := _json_schema_of(task)) is not None:
            return Rehearsal(json.dumps(_example(schema, variant) if schema else {"n": variant}))
        if "answer:" in json.dumps(task.messages).lower():
            return Rehearsal(f"Answer: {variant}")
        return Rehearsal("This is a simulated reply." if correct else "So is this one.")


def _usual_function(task: Task) -> JsonObject | None:
    choice, functions = task.expected.get("tool_choice"), [t["function"] for t in task.tools]
    if isinstance(choice, dict):
        named = (choice.get("function") or {}).get("name")
        functions = [function for function in functions if function["name"] == named]
    elif choice == "none" or (choice != "required" and task.messages[-1]["role"] == "tool"):
        return None
    return functions[int(digest(task.id), 16) % len(functions)] if functions else None


def _example(schema: Any, variant: int) -> Any:
    """A value of the schema's types. Each variant gives another."""
    schema = schema if isinstance(schema, dict) else {}
    if choices := schema.get("enum"):
        return choices[(variant - 1) % len(choices)]
    match schema.get("type"):
        case "object":
            members = schema.get("properties") or {}
            return {name: _example(member, variant) for name, member in members.items()}
        case "array":
            return [_example(schema.get("items"), variant)]
        case "integer" | "number":
            return variant
        case "boolean":
            return variant == 1
    return f"text{variant}"


def gist_of(reply: Reply, task: Task) -> Gist:
    try:
        gist = _digested(*_substance(reply, task), reply, task)
    except RecursionError:
        gist = Gist("none")
    checks = [_fits(call, task.tools) for call in reply.tool_calls]
    return replace(
        gist,
        had_tools=bool(task.tools),
        checked_calls=len(checks) - checks.count(None),
        fitting_calls=checks.count(True),
    )


def _json_schema_of(task: Task) -> JsonObject | None:
    """None unless the request asks for JSON."""
    wanted = task.expected.get("response_format") or {}
    if wanted.get("type") not in ("json_schema", "json_object"):
        return None
    inner = wanted.get("json_schema")
    schema = inner.get("schema") if isinstance(inner, dict) else None
    return schema if isinstance(schema, dict) else {}


def _substance(reply: Reply, task: Task) -> tuple[Form, list[Any]]:
    """The values that count, in no order."""
    if reply.cut or reply.markup or not (reply.tool_calls or reply.content.strip()):
        return "none", []
    if reply.tool_calls:
        calls = [(call.name, call.parsed_arguments()) for call in reply.tool_calls]
        if any(arguments is None for _, arguments in calls):
            return "none", []
        return "calls", [
            {name: without_defaults(arguments, parameters_of(name, task.tools))}
            for name, arguments in calls
        ]
    if (schema := _json_schema_of(task)) is not None:
        try:
            return "json", [without_defaults(json.loads(reply.content), schema)]
        except ValueError:
            return "none", []
    answer = answer_value(reply.content)
    return ("words", []) if answer is None else ("answer", [answer])


def _digested(form: Form, values: list[Any], reply: Reply, task: Task) -> Gist:
    if form == "none":
        return Gist(form)
    # The request goes in too, so that a short reply cannot be guessed from a saved reference.
    salt = digest([task.messages, task.tools])
    free_texts = (text for _, text in texts_in(values) if _is_free_text(text))
    text = reply.content if form in ("words", "answer") else " ".join(free_texts)
    if not values:
        return Gist(form, sketch=_sketch(text, salt))
    exact = sorted(digest(_canonical(value, worded=True)) for value in values)
    unworded = sorted({digest(_canonical(value, worded=form == "answer")) for value in values})
    if set(exact) == set(unworded):  # with no free text, a call made twice is another reply
        unworded = exact
    short = [digest([salt, form, parts])[:_DIGEST_CHARS] for parts in (exact, unworded)]
    return Gist(form, values=short[0], unworded=short[1], sketch=_sketch(text, salt))


def _sketch(text: str, salt: str) -> str:
    """Keeps the lowest hashes of the parts of a text's words. Short words are in any text, so they
    count only if they are numbers, or if there are no others."""
    text = text.strip()[:_SKETCHED_CHARS].casefold()
    spelled = text.translate(_PUNCTUATION_TO_SPACES).split() or text.split()
    words = {word.encode(errors="replace") for word in spelled}
    parts = {
        word[n : n + _PART_BYTES] for word in words for n in range(len(word) - _PART_BYTES + 1)
    }
    parts = parts | set(filter(bytes.isdigit, words)) if parts else words
    hashes = (blake2b(salt.encode() + part, digest_size=HASH_CHARS * 3 // 4) for part in parts)
    return "".join(sorted({b64encode(each.digest()).decode() for each in hashes})[:SKETCH_SIZE])


def _is_free_text(value: Any) -> bool:
    if not isinstance(value, str):
        return False
    return len(value.encode(errors="replace")) > _LONGEST_WORD_BYTES or len(value.split()) > 1


def _canonical(value: Any, *, worded: bool) -> Any:
    if isinstance(value, dict):
        return {name: _canonical(item, worded=worded) for name, item in value.items()}
    if isinstance(value, list):
        items = [_canonical(item, worded=worded) for item in value]
        return [_FREE_TEXT] if items and items.count(_FREE_TEXT) == len(items) else items
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return _FREE_TEXT if not worded and _is_free_text(value) else value


def _fits(call: ToolCall, tools: Sequence[JsonObject]) -> bool | None:
    """None if the schema is at fault."""
    schema, arguments = parameters_of(call.name, tools), call.parsed_arguments()
    return False if schema is None or arguments is None else fits(arguments, schema)
