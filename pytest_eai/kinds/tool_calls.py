"""The `tool-calls` kind: the reply must make just the expected calls, in any order."""

import json
from collections.abc import Sequence

from pytest_eai.kinds.base import Chat, Kind, Rehearsal
from pytest_eai.kinds.task_file import chosen_tasks, task_file, task_of
from pytest_eai.records.reply import Reply
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Grade, Task
from pytest_eai.records.values import JsonObject

_SHOWN_CHARS = 300


class ToolCalls(Kind):
    name = "tool-calls"

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        from pytest_eai.config.task_lines import ToolCallsLine, read_task_lines

        tasks = [
            task_of(line, [{"arguments": {}, **call} for call in line["calls"]])
            for line, _ in read_task_lines(task_file(spec), ToolCallsLine)
        ]
        return chosen_tasks(tasks, spec)

    async def attempt(self, task: Task, chat: Chat) -> Grade:
        reply = await chat.ask(task.messages, task.tools)
        mistake = _mistake(reply, task.expected)
        return Grade(correct=mistake is None, why=mistake or "")

    def rehearse(self, task: Task, messages: Sequence[JsonObject], *, correct: bool) -> Rehearsal:
        calls = [(call["name"], call["arguments"]) for call in task.expected]
        if not correct:
            calls = _with_a_slip(calls) if calls else [(task.tools[0]["function"]["name"], {})]
        return Rehearsal(calls=tuple(calls)) if calls else Rehearsal("No tool is needed for this.")


def _mistake(reply: Reply, expected: list[JsonObject]) -> str | None:
    if not expected and not reply.tool_calls and not reply.abstains:
        return "an empty or cut reply, or one with tool markup, is no choice to call nothing"
    missing = list(expected)
    for call in reply.tool_calls:
        made = {"name": call.name, "arguments": call.parsed_arguments()}
        match = next((n for n, wanted in enumerate(missing) if _same(made, wanted)), None)
        if match is None:
            return f"unexpected call {call.name}({call.arguments[:_SHOWN_CHARS]})"
        del missing[match]
    if missing:
        return f"missing call {missing[0]['name']}({json.dumps(missing[0]['arguments'])})"
    return None


def _same(left: object, right: object) -> bool:
    """Equal as JSON values: 5.0 is 5, but true is not 1, as it would be in Python."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and left == right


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
