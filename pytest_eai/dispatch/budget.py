"""--eai-budget: what this invocation has spent, against what it may."""

import asyncio
import math
from dataclasses import dataclass, field

from pytest_eai.planning.plan import Plan
from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.records.endpoint import Price
from pytest_eai.records.probes import Probed
from pytest_eai.records.task import Judgement
from pytest_eai.scoring.spend import spend_of, tokens_of

_FREE = Price(0, 0)


@dataclass
class Purse:
    """One for the invocation, however many models it measures."""

    dollars: float | None
    spent: float = 0.0
    expected_of_spent: float = 0.0
    reserved: float = 0.0
    in_flight: int = 0
    settled: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_likely_spent(self) -> bool:
        """Once the attempts in flight have ended."""
        correction = self.spent / self.expected_of_spent if self.expected_of_spent else 1.0
        return self.spent + self.reserved * correction >= (self.dollars or math.inf)


class Budget:
    def __init__(self, plan: Plan, purse: Purse | None) -> None:
        self._purse = purse or Purse(None)
        self._prices = {t.endpoint.name: t.endpoint.price or _FREE for t in plan.targets}
        self._judge_price = plan.run.judge_price or _FREE
        self._expected = plan.expected

    @property
    def spent(self) -> float:
        return self._purse.spent

    @property
    def is_spent(self) -> bool:
        return self.spent >= (self._purse.dollars or math.inf)

    @property
    def reason(self) -> str:
        return f"The budget of ${self._purse.dollars:g} is spent. Go on with --eai-resume."

    async def reserve(self, key: AttemptKey) -> None:
        """Waits while the attempts in flight are likely to use up what is left."""
        purse = self._purse
        while purse.in_flight and not self.is_spent and purse.is_likely_spent:
            purse.settled.clear()
            await purse.settled.wait()
        purse.in_flight += 1
        purse.reserved += self._expected_cost(key)

    def settle(self, result: AttemptResult) -> None:
        purse, expected = self._purse, self._expected_cost(result.key)
        purse.in_flight -= 1
        purse.reserved -= expected
        if result.evidence.requests:
            purse.expected_of_spent += expected
            purse.spent += self._prices[result.key.endpoint].of(*tokens_of(result))
        purse.settled.set()

    def probed(self, endpoint: str, before: Probed, after: Probed) -> None:
        spent, earlier = (spend_of((), self._prices[endpoint], each) for each in (after, before))
        self._purse.spent += max(0.0, (spent.dollars or 0.0) - (earlier.dollars or 0.0))

    def judged(self, judgement: Judgement) -> None:
        usage = judgement.usage
        tokens = usage.prompt_tokens or 0, usage.completion_tokens or 0
        self._purse.spent += self._judge_price.of(*tokens)

    def _expected_cost(self, key: AttemptKey) -> float:
        expected = self._expected[key.eval, key.task]
        return self._prices[key.endpoint].of(expected.input_tokens, expected.output_tokens)
