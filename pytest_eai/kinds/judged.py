"""What the kinds have in common whose one reply is compared with a key by the judge."""

from collections.abc import Sequence
from typing import ClassVar

from pytest_eai.kinds.base import Chat, Kind, Rehearsal
from pytest_eai.records.task import Grade, JudgeQuestion, Task
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject


class JudgedKind(Kind):
    judged = True
    rules: ClassVar[str]  # when a response matches the key
    output_tokens: ClassVar[int]  # a guess, for a reasoning model at its highest effort

    def task(
        self, id: str, category: str, messages: list[JsonObject], question: str, key: str
    ) -> Task:
        # The rules are in the task so that the suite's fingerprint covers them.
        expected = {"rules": self.rules, "question": question, "key": key}
        return Task(id, messages, expected=expected, category=category)

    async def attempt(self, task: Task, chat: Chat) -> Grade | JudgeQuestion:
        reply = await chat.ask(task.messages)
        if not reply.content.strip():
            return Grade(False, "The reply holds no answer.")
        return JudgeQuestion(response=reply.content, **task.expected)

    def expected_tokens(self, task: Task) -> tuple[int, int]:
        return task.prompt_chars // CHARS_PER_TOKEN, self.output_tokens

    def rehearse(self, task: Task, messages: Sequence[JsonObject], *, correct: bool) -> Rehearsal:
        return Rehearsal(f"Answer: {task.expected['key']}" if correct else "Answer: ???")
