"""The judge as the controller sees it: a check before the run, then one verdict per question."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from pytest_eai.judge.connection import REFUSED, Completion, Connection, JudgeFailed
from pytest_eai.judge.prompt import DEFAULT_EFFORT, judge_messages
from pytest_eai.judge.verdict import declines, read_verdict
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.errors import UsageError
from pytest_eai.records.reply import Usage
from pytest_eai.records.secrets import scrub
from pytest_eai.records.task import NO_EFFORT, Judgement, JudgeQuestion
from pytest_eai.records.values import JsonObject
from pytest_eai.wire.request import OUTPUT_FIELDS, asked_output

DEFAULT_CONCURRENCY = 16
ASKS = 3  # for one question, while the replies hold no clear verdict
_EXCERPT_CHARS = 300
_CHECK_TOKENS = 256
_CHECK = JudgeQuestion("Equal numbers agree.", "What is 2 + 2?", "4", "It is 4.")


class Judge:
    def __init__(self, endpoint: Endpoint) -> None:
        self._connection = Connection(endpoint)
        self._slots = asyncio.Semaphore(endpoint.concurrency or DEFAULT_CONCURRENCY)
        self._secrets = [secret for secret in (*endpoint.secrets, endpoint.api_key) if secret]
        # The first that works is kept, so that every reply of a run meets the same judge.
        self._field_choices = _field_choices(endpoint)
        self.output_limit = asked_output(self._field_choices[0])
        self._limit_names = list(OUTPUT_FIELDS)  # the one that it last took is first

    async def check(self, *, is_sparing: bool = False) -> None:
        try:
            await self._complete(judge_messages(_CHECK), _CHECK_TOKENS if is_sparing else None)
        except JudgeFailed as failure:
            raise UsageError(
                f"This suite needs a judge, and {self._describe(failure)}. "
                "The `judge:` entry of endpoints.yaml sets it."
            ) from None

    async def grade(self, question: JudgeQuestion, room: int | None = None) -> Judgement:
        """`room` is the output tokens that a budget can pay for."""
        if not question.response.strip():
            return Judgement(False, "The response is empty.")
        completions: list[Completion] = []
        async with self._slots:
            try:
                judgement = await self._ask(question, completions, room)
            except JudgeFailed as failure:
                why, problem = self._describe(failure), failure.problem
                judgement = Judgement(None, why, problem, failure.fatal, refused=problem == REFUSED)
            except Exception as error:  # the SDK lets some pass, and a reply must not be lost
                problem = f"the judge's client raised {type(error).__name__}"
                judgement = Judgement(None, scrub(repr(error), self._secrets), problem)
        simulated = any(completion.simulated for completion in completions)
        usage = _total_usage(completions)
        sent = str(self._field_choices[0].get("reasoning_effort", NO_EFFORT))
        effort = None if judgement.correct is None else sent
        return replace(judgement, usage=usage, simulated=simulated, effort=effort)

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def _ask(
        self, question: JudgeQuestion, completions: list[Completion], room: int | None
    ) -> Judgement:
        """Adds to `completions` as it goes: they are paid for even if a later request fails."""
        messages = judge_messages(question)
        problem = why = ""
        for _ in range(ASKS):
            try:
                completion = await self._complete(messages, room)
            except JudgeFailed as failure:
                if failure.status != 200:  # the SDK has retried those that deserve it
                    raise
                problem, why = failure.problem, self._describe(failure)
                continue
            completions.append(completion)
            why = scrub(completion.text, self._secrets)
            if completion.refused or declines(completion.text):
                problem = REFUSED
            elif not completion.finished:
                problem = "the judge's reply was cut off"
            elif (verdict := read_verdict(completion.text, question.response)) is None:
                problem = "the judge gave no clear verdict"
            else:
                return Judgement(verdict, why)
            if room and problem != REFUSED:
                usage = completion.usage
                room -= (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
                if room <= 0:
                    return Judgement(None, why, f"{problem}, and the budget allows it no more")
        return Judgement(None, why, f"{problem}, asked {ASKS} times", refused=problem == REFUSED)

    async def _complete(self, messages: Sequence[JsonObject], room: int | None) -> Completion:
        refusals: list[JudgeFailed] = []
        tries = [(own, sent) for own in self._field_choices for sent in self._within(own, room)]
        for fields, sent in tries:
            try:
                completion = await self._connection.complete(messages, sent)
            except JudgeFailed as failure:
                if failure.status not in (400, 422):
                    raise
                refusals.append(failure)
            else:
                self._field_choices = [fields]
                self._limit_names.sort(key=sent.__contains__, reverse=True)
                return completion
        raise refusals[-1]

    def _within(self, fields: JsonObject, room: int | None) -> list[JsonObject]:
        """Gives the ways to keep a request to the room. A judge may refuse each added limit."""
        if not room:
            return [fields]
        if asked := asked_output(fields):
            return [fields | {name: min(asked, room) for name in OUTPUT_FIELDS if name in fields}]
        return [*(fields | {name: room} for name in self._limit_names), fields]

    def _describe(self, failure: JudgeFailed) -> str:
        excerpt = " ".join(scrub(failure.detail, self._secrets)[:_EXCERPT_CHARS].split())
        return f"{failure.problem} ({excerpt!r})" if excerpt else failure.problem


def _field_choices(endpoint: Endpoint) -> list[JsonObject]:
    """The request fields to try, best first. The user's own are never dropped; null removes one."""
    efforts: list[JsonObject] = [{"reasoning_effort": DEFAULT_EFFORT}, {}]
    if "reasoning_effort" in endpoint.extra_body:
        efforts = [{}]
    limits: list[JsonObject] = [{}]
    if most := endpoint.max_output_tokens:
        limits = [{"max_tokens": most}, {"max_completion_tokens": most}]
    choices = [effort | limit | endpoint.extra_body for effort in efforts for limit in limits]
    return [{key: value for key, value in each.items() if value is not None} for each in choices]


def _total_usage(completions: Sequence[Completion]) -> Usage:
    return Usage(
        sum(completion.usage.prompt_tokens or 0 for completion in completions) or None,
        sum(completion.usage.completion_tokens or 0 for completion in completions) or None,
    )
