"""An eval kind from another package: find a number by calling a tool, turn after turn.

It fails on an endpoint that loses tool results or earlier turns.
"""

from collections.abc import Sequence
from typing import Any

import pytest

from pytest_eai.api import Chat, EvalSpec, Grade, Kind, Rehearsal, Task, ToolCall, UsageError

GUESSES = 7  # halving the range finds any of 100 numbers in this many
GUESS_TOOL = {
    "type": "function",
    "function": {
        "name": "guess",
        "description": "Says whether the secret number is higher or lower, or the guess is right.",
        "parameters": {
            "type": "object",
            "properties": {"number": {"type": "integer"}},
            "required": ["number"],
        },
    },
}


class GuessTheNumber(Kind):
    name = "guess-the-number"

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        count = spec.options.get("tasks", 10)
        if type(count) is not int or count < 1:
            raise UsageError(f"{spec.place}: the option 'tasks' must be a whole number above 0")
        return [_task(position) for position in range(1, count + 1)]

    async def attempt(self, task: Task, chat: Chat) -> Grade:
        messages = list(task.messages)
        for _ in range(GUESSES):
            reply = await chat.ask(messages, task.tools)
            number = _guess(reply.tool_calls)
            if number is None:
                return Grade(correct=False, why="the reply was not one guess with a whole number")
            if number == task.expected:
                return Grade(correct=True)
            hint = "higher" if task.expected > number else "lower"
            result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": hint}
            messages += [reply.as_message(), result]
        return Grade(correct=False, why=f"not found in {GUESSES} guesses")

    def rehearse(
        self, task: Task, messages: Sequence[dict[str, Any]], *, correct: bool
    ) -> Rehearsal:
        """Optional. It lets `eai simulate` sit this eval: one miss, then the hit or giving up."""
        if len(messages) == len(task.messages):
            return Rehearsal(calls=(("guess", {"number": task.expected + 1}),))
        if correct:
            return Rehearsal(calls=(("guess", {"number": task.expected}),))
        return Rehearsal("I give up.")


def _task(position: int) -> Task:
    least = position * 100
    prompt = (
        f"I have a secret number from {least} to {least + 99}. Find it with the guess tool, "
        f"one guess at a time. You have {GUESSES} guesses."
    )
    messages = [{"role": "user", "content": prompt}]
    return Task(f"from-{least}", messages, [GUESS_TOOL], expected=least + position * 37 % 100)


def _guess(calls: Sequence[ToolCall]) -> int | None:
    if [call.name for call in calls] != ["guess"]:
        return None
    number = (calls[0].parsed_arguments() or {}).get("number")
    return number if type(number) is int else None


@pytest.hookimpl(optionalhook=True)  # so that pytest still starts under `-p no:eai`
def pytest_eai_kinds() -> list[Kind]:
    return [GuessTheNumber()]
