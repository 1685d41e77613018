"""The `tool-calls` kind: the reply must make just the expected calls, in any order."""

import json
from collections.abc import Sequence

from pytest_eai.kinds.base import Chat, Kind, Rehearsal
from pytest_eai.kinds.defaults import parameters_of, same_json, without_defaults
from pytest_eai.kinds.entry import chosen_tasks, option, task_file, task_of
from pytest_eai.records.reply import Reply, ToolCall
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Grade, Task
from pytest_eai.records.values import JsonObject

_SHOWN_CHARS = 300


class ToolCalls(Kind):
    name = "tool-calls"

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        from pytest_eai.config.task_lines import ToolCallsLine, read_task_lines

        path = task_file(spec, options=("ignore_defaults",))
        # An argument at its schema's default then equals one left out. Each expected call holds
        # the choice, so that the fingerprint covers it.
        lenient = {"ignore_defaults": True} if option(spec, "ignore_defaults", bool) else {}
        tasks = [
            task_of(line, [{"arguments": {}, **call, **lenient} for call in line["calls"]])
            for line, _ in read_task_lines(path, ToolCallsLine)
        ]
        return chosen_tasks(tasks, spec)

    async def attempt(self, task: Task, chat: Chat) -> Grade:
        reply = await chat.ask(task.messages, task.tools)
        mistake = _mistake(reply, task)
        return Grade(correct=mistake is None, why=mistake or "")

    def rehearse(self, task: Task, messages: Sequence[JsonObject], *, correct: bool) -> Rehearsal:
        calls = [(call["name"], call["arguments"]) for call in task.expected]
        if not correct:
            calls = _with_a_slip(calls) if calls else [(task.tools[0]["function"]["name"], {})]
        return Rehearsal(calls=tuple(calls)) if calls else Rehearsal("No tool is needed for this.")


def _mistake(reply: Reply, task: Task) -> str | None:
    if not task.expected and not reply.tool_calls and not reply.abstains:
        return "an empty or cut reply, or one with tool markup, is no choice to call nothing"
    missing = list(task.expected)
    for call in reply.tool_calls:
        match = next((n for n, wanted in enumerate(missing) if _is(call, wanted, task)), None)
        if match is None:
            return f"unexpected call {call.name}({call.arguments[:_SHOWN_CHARS]})"
        del missing[match]
    if missing:
        return f"missing call {missing[0]['name']}({json.dumps(missing[0]['arguments'])})"
    return None


def _is(call: ToolCall, wanted: JsonObject, task: Task) -> bool:
    schema = parameters_of(call.name, task.tools) if wanted.get("ignore_defaults") else None
    return call.name == wanted["name"] and same_json(
        without_defaults(call.parsed_arguments(), schema),
        without_defaults(wanted["arguments"], schema),
    )


def _with_a_slip(calls: list[tuple[str, JsonObject]]) -> list[tuple[str, JsonObject]]:
    """A model's own mistake: a wrong value of the right type, which no parser fault explains."""
    name, arguments = calls[0]
    for key, value in arguments.items():
        if isinstance(value, bool):
            slip: object = not value
        elif isinstance(value, int | float):
            slip = 0 if value else 1
        elif isinstance(value, str):
            slip = f"{value}0"
        else:
            continue
        return [(name, {**arguments, key: slip}), *calls[1:]]
    return []
