import json

from pytest_eai.records.reply import Reply, ToolCall

MESSAGES = [{"role": "user", "content": "Go."}]


class ScriptedChat:
    def __init__(self, reply):
        self.reply = reply
        self.asked = []

    async def ask(self, messages, tools=()):
        self.asked.append((list(messages), list(tools)))
        return self.reply


def calling(*calls, **fields):
    """A reply with these (name, arguments). Arguments given as text are sent as they are."""
    made = (
        ToolCall(f"id{n}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
        for n, (name, arguments) in enumerate(calls)
    )
    return Reply(tool_calls=tuple(made), **fields)


async def is_correct(kind, task, reply):
    return (await kind.attempt(task, ScriptedChat(reply))).correct


async def rehearsal_is_correct(kind, task, *, correct):
    rehearsal = kind.rehearse(task, task.messages, correct=correct)
    return await is_correct(kind, task, calling(*rehearsal.calls, content=rehearsal.content))
