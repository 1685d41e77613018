"""Times a server's silence, without the time in which this process was not listening."""

import asyncio
from collections.abc import Callable

_TICKS = 16


class Silence:
    """It counts the ticks of a timer, and does not read the clock.

    However long the process is paused or its loop is blocked, that is one tick, and what came
    meanwhile is read before the next.
    """

    def __init__(self, give_up: Callable[[], None]) -> None:
        self._give_up = give_up
        self._timer: asyncio.TimerHandle | None = None
        self._tick_seconds = 0.0
        self._ticks = 0

    def allow(self, seconds: float) -> None:
        """From now on. The same allowance again costs no timer, so each token may renew it."""
        self._ticks = 0
        if seconds / _TICKS != self._tick_seconds:
            self.stop()
            self._tick_seconds = seconds / _TICKS
            self._wait()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _wait(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)

    def _tick(self) -> None:
        self._ticks += 1
        if self._ticks > _TICKS:  # the first tick may have been a short one
            self._give_up()
        else:
            self._wait()
