"""The kinds for published task files: `answer` grades by rule, `judged` by the judge."""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pytest_eai.kinds.base import Chat, Kind, Rehearsal
from pytest_eai.kinds.entry import chosen_tasks, entry_error, option, sampling, task_file
from pytest_eai.kinds.final_answer import final_answer, gives_answer, marked_answer
from pytest_eai.records.reply import Reply
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Grade, JudgeQuestion, Task
from pytest_eai.records.values import JsonObject

if TYPE_CHECKING:
    from pytest_eai.config.published_tasks import Question

ASK_FOR_ANSWER = 'End your reply with "Answer:" and your final answer alone.'
ASK_FOR_LETTER = 'End your reply with "Answer:" and the letter of each right choice.'

_ASKS_FOR_A_FORM = re.compile(
    r"answer:|\\boxed|####|<answer>|nothing else|\b(?:following|this) format\b"
    r"|\b(?:answer|reply|respond) (?:only |just )?(?:with|in (?:one|a single|json))\b"
    r"|\b(?:only|just) (?:with )?the (?:final )?(?:answer|number|letter)(?! of)\b",
    re.IGNORECASE,
)
_RULES = """\
Find the final answer that the response commits to, and compare only that with the key. Wording, \
length and layout do not count.
It is correct if it means the same as the key. A line of the key that begins "Requirement:" is \
no answer, but something that the response must meet. Every such line must be met.
It is incorrect if it contradicts the key, lacks a part of it that matters, offers several \
answers, or gives none."""
_IN_THE_KEY = {"equals": "", "fact": "", "rubric": "Requirement: "}
_WRONG = Rehearsal("Answer: ???")

_SHOWN_CHARS = 200
_JSON_OPENINGS_TRIED = 200  # each try may read the whole reply


class Answer(Kind):
    """A task's `expected` is its answer as text, or a list of assertions that must all hold."""

    name = "answer"

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        return chosen_tasks([_task(question) for question in _questions(spec, self)], spec)

    async def attempt(self, task: Task, chat: Chat) -> Grade:
        mistake = _mistake_in(await chat.ask(task.messages), _assertions(task))
        return Grade(correct=mistake is None, why=mistake or "")

    def rehearse(self, task: Task, messages: Sequence[JsonObject], *, correct: bool) -> Rehearsal:
        return Rehearsal(_example_reply(_assertions(task))) if correct else _WRONG


class Judged(Kind):
    name = "judged"
    judged = True

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        return chosen_tasks([_judged_task(question) for question in _questions(spec, self)], spec)

    async def attempt(self, task: Task, chat: Chat) -> Grade | JudgeQuestion:
        reply, expected = await chat.ask(task.messages), task.expected
        mistake = _mistake_in(reply, expected["assertions"])
        if mistake or not expected["key"]:
            return Grade(correct=mistake is None, why=mistake or "")
        question = "\n\n".join(map(_words_of, task.messages))
        return JudgeQuestion(expected["rules"], question, expected["key"], reply.content)

    def rehearse(self, task: Task, messages: Sequence[JsonObject], *, correct: bool) -> Rehearsal:
        key, by_rule = task.expected["key"], _example_reply(task.expected["assertions"])
        return Rehearsal(f"{by_rule}\nAnswer: {key}" if key else by_rule) if correct else _WRONG


def _questions(spec: EvalSpec, kind: Kind) -> list["Question"]:
    from pytest_eai.config.published_tasks import Reading, read_questions

    path = task_file(spec, options=("sample", "seed", "prompt", "decimal_mark"), fields=True)
    prompt, mark = option(spec, "prompt", str), option(spec, "decimal_mark", str)
    if mark not in (None, ".", ","):
        raise entry_error(spec, 'the option \'decimal_mark\' must be "." or ","')
    return read_questions(path, Reading(spec.fields, *sampling(spec), prompt, mark, kind.judged))


def _task(question: "Question") -> Task:
    from pytest_eai.config.published_tasks import with_paragraph

    messages, assertions = question.messages, question.assertions
    needs_a_form = any(each["type"] == "equals" and not each["negated"] for each in assertions)
    asks = _ASKS_FOR_A_FORM.search("\n".join(map(_words_of, messages)))
    if needs_a_form and question.is_bare and not asks:
        messages = with_paragraph(messages, ASK_FOR_LETTER if question.choice else ASK_FOR_ANSWER)
    first, *others = assertions
    is_plain = needs_a_form and not others and len(first["values"]) == 1
    expected = first["values"][0] if is_plain else assertions
    return Task(question.id, messages, expected=expected, category=question.category)


def _judged_task(question: "Question") -> Task:
    judged = [a for a in question.assertions if a["type"] in _IN_THE_KEY and not a["negated"]]
    lines = [_IN_THE_KEY[each["type"]] + _any_of(each["values"]) for each in judged]
    by_rule = [each for each in question.assertions if each not in judged]
    # The rules are in the task so that the suite's fingerprint covers them.
    expected = {"rules": _RULES, "key": "\n".join(lines), "assertions": by_rule}
    return Task(question.id, question.messages, expected=expected, category=question.category)


def _any_of(values: list[str]) -> str:
    if len(values) == 1:
        return values[0]
    return f"Any one of: {json.dumps(values, ensure_ascii=False)}"


def _assertions(task: Task) -> list[JsonObject]:
    if isinstance(task.expected, str):
        return [{"type": "equals", "values": [task.expected], "negated": False}]
    return list(task.expected)


def _words_of(message: JsonObject) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(str(part.get("text", "")) for part in content if isinstance(part, dict))


def _mistake_in(reply: Reply, assertions: Sequence[JsonObject]) -> str | None:
    if not reply.content.strip():
        return "the reply holds no answer"
    if reply.cut and marked_answer(reply.content) is None:
        return "the reply was cut before it gave an answer"
    for each in assertions:
        type_, values, negated = each["type"], each["values"], each["negated"]
        if _holds(type_, values, reply.content) != negated:
            continue
        if type_ == "equals" and not negated:
            answer = final_answer(reply.content)[:_SHOWN_CHARS]
            return f"expected {' or '.join(map(repr, values))}, got {answer!r}"
        return f"the reply fails the assertion {'not-' * negated}{type_} {values}"
    return None


def _example_reply(assertions: Sequence[JsonObject]) -> str:
    """For the simulator. It meets all but a regular expression."""
    parts = [
        f"Answer: {each['values'][0]}" if each["type"] == "equals" else " ".join(each["values"])
        for each in sorted(assertions, key=lambda each: each["type"] != "starts-with")
        if not each["negated"]
    ]
    return "\n".join(part or "{}" for part in parts) or "Done."


def _holds(type_: str, values: list[str], text: str) -> bool:
    match type_:
        case "equals":
            return any(gives_answer(text, value) for value in values)
        case "starts-with":
            return text.lstrip().startswith(values[0])
        case "regex":
            return re.search(values[0], text.strip()) is not None
        case "is-json":
            return _json_end(text.strip(), 0) == len(text.strip())
        case "contains-json":
            openings = zip(re.finditer(r"[{\[]", text), range(_JSON_OPENINGS_TRIED), strict=False)
            return any(_json_end(text, opening.start()) for opening, _ in openings)
    if type_.startswith("i"):
        text, values = text.casefold(), [value.casefold() for value in values]
    return (any if type_.endswith("-any") else all)(value in text for value in values)


def _json_end(text: str, start: int) -> int | None:
    try:
        return json.JSONDecoder().raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None
