"""The tool's own errors, and the exit statuses. What an endpoint did wrong is in `reply`."""

from enum import IntEnum


class ExitStatus(IntEnum):
    PASSED = 0
    FAILED = 1
    INTERRUPTED = 2
    CRASHED = 3
    USAGE = 4
    UNDECIDED = 10


class EaiError(Exception):
    """Shown to the user as one message, with no traceback. It says what to fix."""


class UsageError(EaiError):
    """A bad option, file or data set."""


class StoreError(EaiError):
    """The store cannot be read or written."""
