"""The `bfcl` kind."""

from collections.abc import Sequence
from typing import cast

from pytest_eai.kinds.base import Chat, Kind, Rehearsal
from pytest_eai.kinds.bfcl.attempts import attempt_multi_turn, attempt_single_turn
from pytest_eai.kinds.bfcl.rehearsal import rehearse_multi_turn, rehearse_single_turn
from pytest_eai.kinds.bfcl.sandbox import CPU_SECONDS, Runaway, Sandbox
from pytest_eai.kinds.bfcl.tasks import is_multi_turn, read_tasks, turns_of
from pytest_eai.kinds.bfcl.wheel import Wheel, fetch_wheel
from pytest_eai.kinds.datasets.subset import check_entry
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Grade, Task
from pytest_eai.records.values import CHARS_PER_TOKEN, JsonObject

_REQUESTS_PER_TURN = 2.25
_OUTPUT_TOKENS_PER_REQUEST = 400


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
        attempt = attempt_multi_turn if is_multi_turn(task.category) else attempt_single_turn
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
