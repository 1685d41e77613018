"""The `answer` kind: the reply's final answer, however it is wrapped, must be the key."""

from collections.abc import Sequence

from pytest_eai.kinds.base import Chat, Rehearsal
from pytest_eai.kinds.exact_answer import ExactAnswer
from pytest_eai.kinds.final_answer import final_answer, gives_answer, marked_answer
from pytest_eai.records.task import Grade, Task
from pytest_eai.records.values import JsonObject

_SHOWN_CHARS = 200


class Answer(ExactAnswer):
    name = "answer"

    async def attempt(self, task: Task, chat: Chat) -> Grade:
        reply = await chat.ask(task.messages)
        if reply.cut and marked_answer(reply.content) is None:
            return Grade(False, "the reply was cut before it gave an answer")
        if gives_answer(reply.content, task.expected):
            return Grade(correct=True)
        answer = final_answer(reply.content)[:_SHOWN_CHARS]
        return Grade(False, f"expected {task.expected!r}, got {answer!r}")

    def rehearse(self, task: Task, messages: Sequence[JsonObject], *, correct: bool) -> Rehearsal:
        return Rehearsal(f"Answer: {task.expected}" if correct else "Answer: ???")
