"""The one way to an endpoint. Every attempt and probe takes a slot here, and so keeps to the
endpoint's limit on requests in flight, its rate limits, its health and the budgets."""

import asyncio
import time
from collections.abc import Callable

from pytest_eai.dispatch.budget import Account, Budget, BudgetSpent, Reservation
from pytest_eai.dispatch.messages import Halt, InFlight, Pause
from pytest_eai.dispatch.runner import InFlightAt
from pytest_eai.dispatch.slots import Health, Slots
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.reply import Failure
from pytest_eai.records.settings import Settings
from pytest_eai.wire.client import Pacer
from pytest_eai.wire.negotiation.negotiate import check_alive

OUTAGE_SECONDS = 300.0  # for which an endpoint that has gone down is waited for
_LONGEST_LOOK_SECONDS = 5.0  # between two looks at whether it is back
_SIGNS_OF_AN_OUTAGE = ("unreachable", "server-error", "cut-stream", "stall")


class Link:
    """`tell_workers` passes a pause or a halt on to those who run the attempts."""

    def __init__(
        self,
        endpoint: Endpoint,
        concurrency: int,
        account: Account,
        tell_workers: Callable[[Pause | Halt], None],
    ) -> None:
        self.endpoint = endpoint
        self.account = account
        self._tell_workers = tell_workers
        self.probes = InFlightAt()
        self.slots = Slots(concurrency)
        self.health = Health(endpoint.retries)
        self.settings: Settings | None = None
        self.stopped: str | None = None  # why nothing more is sent
        self.given_up = False  # it was stopped for a fault of its own
        self.spent: Budget | None = None  # the budget that stopped it
        self.down_seconds = 0.0
        self.waited_for_until: float | None = None  # while it is down
        self._queue = asyncio.Lock()
        self._looking: asyncio.Task[bool] | None = None
        for budget, _ in account.budgets:
            budget.on_overdraft.append(self._overdrawn)

    async def take_slot(self, prompt: int, limit: int, kind: str | None = None) -> "Slot | None":
        """Waits for room in the budgets and then for a slot. None if the endpoint was stopped."""
        async with self._queue:  # so that those who wait for a slot reserve nothing yet
            if self.stopped:
                return None
            try:
                reservation = await self.account.reserve(prompt, limit, kind)
            except BudgetSpent as spent:
                self.run_out(spent.budget)
                return None
            try:
                await self.slots.acquire()
            except asyncio.CancelledError:
                reservation.release()
                raise
        slot = Slot(self, reservation, prompt)
        if self.stopped:
            slot.release()
            return None
        return slot

    def tell(self, message: Pause | Halt) -> None:
        self._tell_workers(message)
        self.probes.obey(message)

    def stop(self, reason: str) -> None:
        """Starts nothing more. What is in flight goes on."""
        if self.stopped is None:
            self.stopped = reason
            self.slots.open()

    def halt(self, reason: str, in_flight: InFlight = "given a moment") -> None:
        self.stop(reason)
        self.tell(Halt(self.endpoint.name, in_flight))

    def run_out(self, budget: Budget) -> None:
        self.spent = self.spent if self.stopped else budget
        self.stop(budget.reason)

    def give_up(self, failure: Failure, reason: str) -> None:
        self.given_up |= self.stopped is None
        # A server that turns new requests away still finishes, and bills, those that it took.
        is_serving = failure.cause in ("key", "credit", "not-found")
        self.halt(reason, "heard out" if is_serving else "given a moment")

    def succeeded(self) -> None:
        self.health.succeeded()
        self.slots.succeeded()

    async def check_health(self) -> None:
        """Holds new requests back and looks at the endpoint, if its last replies give cause."""
        if self.health.is_doubtful:
            self.slots.hold()
            try:
                await self.was_down()
            finally:
                self.health.cleared()
                self.slots.unhold()

    async def was_down(self) -> bool:
        """Looks whether the endpoint is down, and waits for it if it is. All who ask meanwhile
        share one look. They hold slots, so it stays within the limit on requests in flight."""
        if self.stopped:
            return False
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(self._wait_while_down())
        return await asyncio.shield(self._looking)

    def close(self) -> None:
        if self._looking:
            self._looking.cancel()

    def _overdrawn(self, budget: Budget) -> None:
        self.run_out(budget)
        self.halt(budget.reason, "cancelled")

    async def _wait_while_down(self) -> bool:
        began, failure = time.monotonic(), await self._trouble()
        if failure and failure.cause in _SIGNS_OF_AN_OUTAGE and self.endpoint.retries:
            self.waited_for_until = began + OUTAGE_SECONDS
            self.slots.hold()
            try:
                while failure and not self.stopped and time.monotonic() < self.waited_for_until:
                    await asyncio.sleep(min(time.monotonic() - began, _LONGEST_LOOK_SECONDS))
                    failure = await self._trouble()
            finally:
                self.down_seconds += time.monotonic() - began
                self.waited_for_until = None
                self.slots.unhold()
            if failure:
                self.give_up(failure, f"The endpoint stopped answering, and stayed down: {failure}")
            return True
        if failure:
            self.give_up(failure, f"The endpoint stopped answering: {failure}")
        return False

    async def _trouble(self) -> Failure | None:
        """Sends one tiny request, and gives its failure unless our own load explains that."""
        assert self.settings is not None
        before = self.health.successes, self.account.written
        failure = await check_alive(self.endpoint, self.settings, self.account.charge)
        # A small server keeps it in a queue for as long as our own long replies take.
        is_answering = (self.health.successes, self.account.written) != before
        if failure and failure.cause == "rate-limit":
            is_only_busy = self.slots.active > 1 or not self.health.is_doubtful
            return None if is_answering or is_only_busy else failure
        return None if failure and failure.cause == "stall" and is_answering else failure


class Slot(Pacer):
    """One attempt's or probe's place among the endpoint's requests in flight."""

    has_found_the_model = True

    def __init__(self, link: Link, reservation: Reservation, prompt: int) -> None:
        self._link = link
        self._reservation = reservation
        self._cuts, self._successes = link.slots.cuts, link.health.successes
        self._is_held = True
        self._room = link.account.room(prompt)
        self.room = self._room[0] if self._room else None

    @property
    def tokens(self) -> tuple[int, int]:
        return self._reservation.read, self._reservation.written

    async def ready(self) -> None:
        await self._link.probes.ready()

    def used(self, read: int, written: int) -> None:
        self._reservation.use(read, written)

    def written(self) -> int:
        return self._link.account.written

    async def was_down(self) -> bool:
        return await self._link.was_down()

    async def rate_limited(self, wait: float, asked: bool) -> bool:
        link, slots = self._link, self._link.slots
        can_slow_down = slots.limit > 1 or self._cuts != slots.cuts
        slots.slow_down(wait, self._cuts)
        link.tell(Pause(link.endpoint.name, wait))
        slots.release()
        self._is_held = False
        await slots.acquire(first=True)
        self._is_held = True
        progressing = link.health.is_progressing(
            self._successes, can_slow_down=can_slow_down, asked=asked
        )
        self._cuts, self._successes = slots.cuts, link.health.successes
        await link.check_health()
        return progressing

    def ran_out_of_room(self) -> None:
        assert self._room is not None
        self._link.run_out(self._room[1])

    def release(self) -> None:
        self._reservation.release()
        if self._is_held:
            self._link.slots.release()
