"""The `bfcl` kind, and one attempt at its tasks."""

from collections.abc import Sequence
from typing import cast

from pytest_eai.kinds.base import Chat, Kind, Rehearsal
from pytest_eai.kinds.bfcl.jobs import ERROR_PREFIX
from pytest_eai.kinds.bfcl.rehearsal import rehearse_multi_turn, rehearse_single_turn
from pytest_eai.kinds.bfcl.sandbox import CPU_SECONDS, Runaway, Sandbox
from pytest_eai.kinds.bfcl.tasks import is_irrelevance, is_multi_turn, read_tasks, turns_of
from pytest_eai.kinds.bfcl.wheel import Wheel, fetch_wheel
from pytest_eai.kinds.entry import check_entry
from pytest_eai.records.reply import Reply
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Grade, Task
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

STEP_LIMIT = 20  # tool-calling replies in one turn

_REQUESTS_PER_TURN = 2.25
_OUTPUT_TOKENS_PER_REQUEST = 400
_NOT_RUN = f"{ERROR_PREFIX}no call of this reply was run, as one has malformed arguments"


class Bfcl(Kind):
    name = "bfcl"

    def __init__(self, cpu_seconds: float = CPU_SECONDS) -> None:
        self._cpu_seconds = cpu_seconds
        self._sources: dict[str, str] = {}
        self._sandbox: Sandbox | None = None

    def load(self, spec: EvalSpec) -> list[Task]:
        check_entry(spec)
        wheel = Wheel(spec.datasets.get(self.name) or fetch_wheel())
        self._sources = wheel.sources()
        return read_tasks(wheel, spec)

    async def attempt(self, task: Task, chat: Chat) -> Grade:
        if self._sandbox is None:
            self._sandbox = Sandbox(self._sources, self._cpu_seconds)
        attempt = _multi_turn if is_multi_turn(task.category) else _single_turn
        try:
            return await attempt(task, chat, self._sandbox)
        except Runaway as runaway:
            return Grade(False, f"Its tool calls were stopped: they {runaway}.")

    def rehearse(
        self, task: Task, messages: Sequence[JsonObject], *, correct: bool
    ) -> Rehearsal | None:
        rehearse = rehearse_multi_turn if is_multi_turn(task.category) else rehearse_single_turn
        return rehearse(task, messages, correct=correct)

    def longest_prompt_tokens(self, spec: EvalSpec) -> int:
        return 32_000  # the longest ground-truth conversation is about 21,000; models stray

    def expected_tokens(self, task: Task) -> tuple[int, int]:
        requests = len(turns_of(task)) * _REQUESTS_PER_TURN if is_multi_turn(task.category) else 1
        prompt_tokens = task.prompt_chars // CHARS_PER_TOKEN
        return round(requests * prompt_tokens), round(requests * _OUTPUT_TOKENS_PER_REQUEST)

    def shared_state(self) -> object:
        return self._sources

    def adopt(self, state: object) -> None:
        self._sources = cast("dict[str, str]", state)

    async def close(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox is not None:
            await sandbox.close()


async def _single_turn(task: Task, chat: Chat, sandbox: Sandbox) -> Grade:
    reply = await chat.ask(task.messages, task.tools)
    if is_irrelevance(task.category):
        if reply.tool_calls:
            return Grade(False, "It called a tool, though none fits.")
        why = "" if reply.abstains else "A cut, empty or leaking reply is no abstention."
        return Grade(reply.abstains, why)
    if not reply.tool_calls:
        return Grade(False, "It made no tool call.")
    if _is_malformed(reply):
        return Grade(False, "A call's arguments are not a JSON object.")
    problem = await sandbox.run(
        "check_calls", calls=_calls_of(reply), category=task.category, **task.expected
    )
    return Grade(problem is None, problem or "")


async def _multi_turn(task: Task, chat: Chat, sandbox: Sandbox) -> Grade:
    """It stops at the first turn that fails, since no later one can change the grade."""
    conversation = _Conversation(task.expected["scenario"], chat, sandbox)
    for number, turn in enumerate(turns_of(task), 1):
        if problem := await conversation.play(turn):
            return Grade(False, f"Turn {number}: {problem}.")
    return Grade(True)


class _Conversation:
    def __init__(self, scenario: JsonObject, chat: Chat, sandbox: Sandbox) -> None:
        self._scenario = scenario
        self._chat = chat
        self._sandbox = sandbox
        self._messages: list[JsonObject] = []
        self._tools: list[JsonObject] = []
        self._calls: list[tuple[str, str]] = []  # those that ran
        self._truths: list[list[str]] = []

    async def play(self, turn: JsonObject) -> str | None:
        """Why the turn failed, or None."""
        self._messages += turn["messages"]
        self._tools += turn["tools"]
        self._truths.append(turn["truth"])
        calls_before = len(self._calls)
        if not await self._run_steps():
            return f"it was still calling tools after {STEP_LIMIT} replies"
        if not turn["truth"]:
            return None
        if len(self._calls) == calls_before:
            return "it made no call that could run"
        problem: str | None = await self._sandbox.run(
            "check_turn", scenario=self._scenario, calls=self._calls, truths=self._truths
        )
        return problem

    async def _run_steps(self) -> bool:
        """False if the turn did not end within the limit."""
        for _ in range(STEP_LIMIT + 1):
            reply = await self._chat.ask(list(self._messages), list(self._tools))
            self._messages.append(reply.as_message())
            if not reply.tool_calls:
                return True
            if _is_malformed(reply):
                self._answer(reply, [_NOT_RUN] * len(reply.tool_calls))
                return True
            calls = _calls_of(reply)
            results = await self._sandbox.run(
                "run_calls", scenario=self._scenario, earlier=self._calls, calls=calls
            )
            self._calls += calls
            self._answer(reply, results)
        return False

    def _answer(self, reply: Reply, results: Sequence[str]) -> None:
        self._messages += [
            {"role": "tool", "tool_call_id": call.id, "content": result}
            for call, result in zip(reply.tool_calls, results, strict=True)
        ]


def _is_malformed(reply: Reply) -> bool:
    return any(call.parsed_arguments() is None for call in reply.tool_calls)


def _calls_of(reply: Reply) -> list[tuple[str, str]]:
    return [(call.name, call.arguments) for call in reply.tool_calls]
