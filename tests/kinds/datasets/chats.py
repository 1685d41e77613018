"""Stand-ins for the endpoint, at the kinds' own interface."""

import gzip
import json

from pytest_eai.records.reply import Reply, ToolCall
from tests.shared_data import SHARED_DATA

DONE = Reply("Done.")


def calling(*calls):
    """A reply of (name, arguments) pairs. Arguments given as text are sent as they are."""
    return Reply(
        tool_calls=tuple(
            ToolCall(f"call_{n}", name, given if isinstance(given, str) else json.dumps(given))
            for n, (name, given) in enumerate(calls)
        )
    )


class ScriptedChat:
    """Gives its replies in order, and then only text."""

    def __init__(self, *replies):
        self.replies = iter(replies)
        self.requests = []

    async def ask(self, messages, tools=()):
        self.requests.append((messages, tools))
        return next(self.replies, DONE)

    @property
    def tool_results(self):
        return [m["content"] for m in self.requests[-1][0] if m["role"] == "tool"]


class RehearsingChat:
    def __init__(self, kind, task, *, correct):
        self.kind, self.task, self.correct = kind, task, correct

    async def ask(self, messages, tools=()):
        rehearsal = self.kind.rehearse(self.task, messages, correct=self.correct)
        return calling(*rehearsal.calls) if rehearsal.calls else Reply(rehearsal.content)


class ReplayingChat:
    def __init__(self, recording):
        self.recording = recording

    async def ask(self, messages, tools=()):
        calls = recorded_calls(self.recording, messages)
        return calling(*((call["name"], call["arguments"]) for call in calls)) if calls else DONE


def recorded_calls(recording, messages):
    """What the recorded model called at this point of the conversation."""
    turn = step = 0
    if recording["id"].startswith("multi_turn"):
        asked = [index for index, message in enumerate(messages) if message["role"] == "user"]
        turn = len(asked) - 1
        step = sum(message["role"] == "assistant" for message in messages[asked[-1] :])
    steps = recording["turns"][turn] if turn < len(recording["turns"]) else []
    return steps[step] if step < len(steps) else []


def read_recordings(name):
    with gzip.open(SHARED_DATA / "bfcl-recordings" / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]
