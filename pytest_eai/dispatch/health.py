"""Tells an endpoint that is slowed down or unlucky from one that is dead."""

import time

ERRORS_IN_A_ROW = 3
# Quotas are mostly per minute. A server that names no wait gets that long to show progress, or
# less if the endpoint has fewer retries than the default four.
QUOTA_WINDOW_SECONDS = 65.0


class Health:
    def __init__(self, retries: int) -> None:
        self._patience = retries + 1
        self._quota_window = QUOTA_WINDOW_SECONDS * min(1, retries / 4) ** 2
        self.successes = 0
        self._last_success: float | None = None
        self._errors = 0
        self._idle_limits = 0

    def succeeded(self) -> None:
        self.successes += 1
        self._last_success = time.monotonic()
        self.cleared()

    def errored(self) -> None:
        self._errors += 1

    def is_progressing(self, successes_seen: int, *, can_slow_down: bool, asked: bool) -> bool:
        """Whether a rate limit is only the endpoint's pace, and so should cost no retry."""
        if self.successes > successes_seen or can_slow_down:
            return True
        self._idle_limits += 1
        if asked or self._last_success is None:
            return False
        if time.monotonic() - self._last_success < self._quota_window:
            self._idle_limits = min(self._idle_limits, self._patience)
            return True
        return False

    @property
    def is_doubtful(self) -> bool:
        return self._errors >= ERRORS_IN_A_ROW or self._idle_limits > self._patience

    def cleared(self) -> None:
        self._errors = self._idle_limits = 0
