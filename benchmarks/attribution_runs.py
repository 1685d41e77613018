"""Runs of the `lite` suite against the simulator's model, with no HTTP in between.

Replies pass through the product's own reader, graders and evidence.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from itertools import product
from typing import NamedTuple

from pytest_eai.config.suites import read_suite
from pytest_eai.diagnosis.evidence import read_evidence
from pytest_eai.kinds.base import Kind
from pytest_eai.kinds.builtin import pytest_eai_kinds
from pytest_eai.kinds.loading import load_evals
from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.records.reply import Exchange, Failure, Reply, RequestFailed
from pytest_eai.records.run import Measurement, Run, SuiteInfo
from pytest_eai.records.summary import EndpointSummary
from pytest_eai.records.task import Grade, Task
from pytest_eai.records.values import JsonObject
from pytest_eai.simulator.completion import Completion, Refusal
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.framing import whole_body
from pytest_eai.simulator.model import SimulatedModel
from pytest_eai.simulator.request import read_request
from pytest_eai.simulator.task_lookup import TaskLookup
from pytest_eai.summary.summarize import summarize
from pytest_eai.wire.reply.reader import ReplyReader


class Measured(NamedTuple):
    measurement: Measurement
    culprits: Counter[tuple[str, str]]  # right answers turned wrong, by eval and true cause


class _DirectChat:
    def __init__(self, model: SimulatedModel, repeat: int) -> None:
        self._model, self._repeat = model, repeat
        self.exchanges: list[Exchange] = []
        self.culprit: str | None = None

    async def ask(self, messages: Sequence[JsonObject], tools: Sequence[JsonObject] = ()) -> Reply:
        exchange = self._exchange({"messages": list(messages), "tools": list(tools)})
        self.exchanges.append(exchange)
        if exchange.failure:
            raise RequestFailed(exchange.failure)
        assert exchange.reply
        return exchange.reply

    def _exchange(self, body: JsonObject) -> Exchange:
        request = read_request(body)
        try:
            completion = self._model.answer(request, repeat=str(self._repeat))
        except Refusal as refusal:
            self.culprit = self.culprit or refusal.culprit
            return Exchange(body, None, Failure("wrong", "context-limit", str(refusal)))
        self.culprit = self.culprit or _culprit(completion)
        reader = ReplyReader(body)
        reader.feed(json.dumps(whole_body(completion, request, self._model.deployment)).encode())
        filtered = completion.ended == "content_filter"
        return Exchange(body, reader.end(), Failure("wrong", "filtered", "") if filtered else None)


def _culprit(completion: Completion) -> str | None:
    """The simulator spoils an answer first and cuts afterwards. But a reply that was cut in its
    reasoning never came to the answer, so there the cap struck first."""
    never_answered = completion.ended == "length" and not completion.content
    if never_answered and completion.culprit in ("empty-answer", "repetition", "errors"):
        return "output-cap"
    return completion.culprit


class Lite:
    def __init__(self, *, tasks: int | None = None, repeats: int | None = None) -> None:
        """By default, each eval has the suite's own tasks and repeats."""
        spec = read_suite("lite")
        specs = [
            replace(
                e,
                repeats=repeats or e.repeats,
                options=e.options | ({"tasks": tasks} if tasks else {}),
            )
            for e in spec.evals
        ]
        kinds = {kind.name: kind for kind in pytest_eai_kinds()}
        self._evals = load_evals(replace(spec, evals=tuple(specs)), kinds)
        self._lookup = TaskLookup(self._evals)
        self.suite = SuiteInfo(spec.name, spec.version, tuple(e.info for e in self._evals))

    def measure(self, name: str, deployment: Deployment) -> Measured:
        return asyncio.run(self._measure(name, SimulatedModel(self._lookup, deployment, name)))

    async def _measure(self, name: str, model: SimulatedModel) -> Measured:
        results, culprits = [], Counter[tuple[str, str]]()
        for loaded in self._evals:
            for task, repeat in product(loaded.tasks, range(1, loaded.info.repeats + 1)):
                chat = _DirectChat(model, repeat)
                key = AttemptKey(name, loaded.info.name, task.id, repeat)
                results.append(await _attempt(key, loaded.kind, task, chat))
                if chat.culprit and results[-1].outcome == "wrong":
                    culprits[key.eval, chat.culprit] += 1
        repeats = {info.name: info.repeats for info in self.suite.evals}
        now = datetime.now(timezone.utc)
        return Measured(Measurement(name, now, repeats, tuple(results)), culprits)

    def summary(self, endpoint: Measured, reference: Measured) -> EndpointSummary:
        run = Run("simulated", self.suite, reference.measurement, (endpoint.measurement,))
        return summarize(run).endpoints[0]


async def _attempt(key: AttemptKey, kind: Kind, task: Task, chat: _DirectChat) -> AttemptResult:
    try:
        grade = await kind.attempt(task, chat)
    except RequestFailed as error:
        return AttemptResult(key, "wrong", read_evidence(task, chat.exchanges), error.failure.cause)
    assert isinstance(grade, Grade)
    evidence = read_evidence(task, chat.exchanges)
    return AttemptResult(key, "correct" if grade.correct else "wrong", evidence)
