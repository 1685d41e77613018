"""One endpoint's limit on requests in flight, which shrinks under rate limits and grows back."""

import asyncio
from collections import deque


class Slots:
    def __init__(self, most: int) -> None:
        self.most = most
        self.limit = most
        self.active = 0
        self.cuts = 0  # a slot taken before the latest cut says nothing about the present limit
        self._successes = 0  # since the limit last changed
        self._holds = 0
        self._opened = False
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def acquire(self, *, first: bool = False) -> None:
        """`first` is for an attempt that is under way, so that it goes before any new one."""
        turn = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if first else self._waiting.append)(turn)
        self._admit()
        await turn

    def release(self) -> None:
        self.active -= 1
        self._admit()

    def succeeded(self) -> None:
        self._successes += 1
        if self._successes >= self.limit:
            self._set_limit(min(self.most, self.limit + max(1, self.limit // 4)))

    def slow_down(self, wait: float, cuts_seen: int) -> None:
        if cuts_seen == self.cuts:
            self.cuts += 1
            self._set_limit(max(1, self.limit // 2))
        self.hold()
        asyncio.get_running_loop().call_later(wait, self.unhold)

    def hold(self) -> None:
        self._holds += 1

    def unhold(self) -> None:
        self._holds -= 1
        self._admit()

    def open(self) -> None:
        """Keep nobody waiting: the endpoint is given up, and they should find that out."""
        self._opened = True
        self._admit()

    def _set_limit(self, limit: int) -> None:
        self.limit = limit
        self._successes = 0

    def _admit(self) -> None:
        while self._waiting and (self._opened or (not self._holds and self.active < self.limit)):
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self.active += 1
                turn.set_result(None)
