"""--eai-budget: what this invocation has spent, against what it may."""

import asyncio
import math

from pytest_eai.planning.plan import Plan
from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.records.endpoint import Price
from pytest_eai.records.task import Judgement
from pytest_eai.scoring.spend import tokens_of

_FREE = Price(0, 0)


class Budget:
    def __init__(self, plan: Plan, dollars: float | None) -> None:
        self._dollars = dollars or math.inf
        self._prices = {t.endpoint.name: t.endpoint.price or _FREE for t in plan.targets}
        self._judge_price = plan.run.judge_price or _FREE
        self._expected = plan.expected
        self.spent = 0.0
        self._expected_of_spent = 0.0
        self._reserved = 0.0
        self._in_flight = 0
        self._settled = asyncio.Event()

    @property
    def is_spent(self) -> bool:
        return self.spent >= self._dollars

    @property
    def reason(self) -> str:
        return f"The budget of ${self._dollars:g} is spent. Go on with --eai-resume."

    async def reserve(self, key: AttemptKey) -> None:
        """Waits while the attempts in flight are likely to use up what is left."""
        while self._in_flight and not self.is_spent and self._likely_total >= self._dollars:
            self._settled.clear()
            await self._settled.wait()
        self._in_flight += 1
        self._reserved += self._expected_cost(key)

    def settle(self, result: AttemptResult) -> None:
        expected = self._expected_cost(result.key)
        self._in_flight -= 1
        self._reserved -= expected
        if result.evidence.requests:
            self._expected_of_spent += expected
            self.spent += self._prices[result.key.endpoint].of(*tokens_of(result))
        self._settled.set()

    def judged(self, judgement: Judgement) -> None:
        usage = judgement.usage
        self.spent += self._judge_price.of(usage.prompt_tokens or 0, usage.completion_tokens or 0)

    @property
    def _likely_total(self) -> float:
        correction = self.spent / self._expected_of_spent if self._expected_of_spent else 1.0
        return self.spent + self._reserved * correction

    def _expected_cost(self, key: AttemptKey) -> float:
        expected = self._expected[key.eval, key.task]
        return self._prices[key.endpoint].of(expected.input_tokens, expected.output_tokens)
