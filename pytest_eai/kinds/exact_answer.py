"""The `exact-answer` kind: the reply's final answer must equal the key."""

import re
import unicodedata
from collections.abc import Sequence

from pytest_eai.kinds.base import Chat, Kind, Rehearsal
from pytest_eai.kinds.entry import chosen_tasks, task_file, task_of
from pytest_eai.kinds.final_answer import emphasis_removed, spacing_removed
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Grade, Task
from pytest_eai.records.values import JsonObject

_LABEL = re.compile(r"answer[*_`]{0,3} ?:", re.IGNORECASE)
_SHOWN_CHARS = 200


class ExactAnswer(Kind):
    name = "exact-answer"

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        from pytest_eai.config.task_lines import ExactAnswerLine, read_task_lines

        tasks = []
        for line, place in read_task_lines(task_file(spec), ExactAnswerLine):
            if not line["answer"].strip():
                raise (place / "answer").error("must not be empty")
            if _LABEL.search(line["answer"]):
                raise (place / "answer").error("give only what should follow 'Answer:'")
            tasks.append(task_of(line, line["answer"]))
        return chosen_tasks(tasks, spec)

    async def attempt(self, task: Task, chat: Chat) -> Grade:
        reply = await chat.ask(task.messages)
        answer = _LABEL.split(reply.content)[-1].strip()
        if _comparable(answer) == _comparable(task.expected):
            return Grade(correct=True)
        return Grade(False, f"expected {task.expected!r}, got {answer[:_SHOWN_CHARS]!r}")

    def rehearse(self, task: Task, messages: Sequence[JsonObject], *, correct: bool) -> Rehearsal:
        return Rehearsal(f"Answer: {task.expected}" if correct else f"Answer: not {task.expected}")


def _comparable(answer: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", answer.casefold()).split())
    # A key such as "*" would otherwise be nothing, and match an empty reply.
    return spacing_removed(emphasis_removed(text)).removesuffix(".") or text
