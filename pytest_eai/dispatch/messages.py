"""What the controller and a worker say to each other.

They travel pickled. That adds no trust: xdist already runs the controller's code on each worker.
"""

from dataclasses import dataclass

from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.records.endpoint import Endpoint
from pytest_eai.records.reply import Failure
from pytest_eai.records.settings import Settings
from pytest_eai.records.task import Grade, JudgeQuestion, Task


@dataclass(frozen=True)
class Setup:
    """Comes first. With it and each Start, a worker needs no file and no variable."""

    endpoints: dict[str, Endpoint]
    kind_states: dict[str, bytes]  # pickled apart: one that fails to load costs only its attempts


@dataclass(frozen=True)
class Start:
    key: AttemptKey
    kind: str
    task: Task
    settings: Settings


@dataclass(frozen=True)
class Pause:
    """A rate limit: attempts under way hold their next request back, too."""

    endpoint: str
    seconds: float


@dataclass(frozen=True)
class Proceed:
    """The answer to RateLimited."""

    key: AttemptKey
    progressing: bool


@dataclass(frozen=True)
class Halt:
    """Send this endpoint nothing more."""

    endpoint: str
    await_replies: bool = False  # the requests that it has accepted are likely to be answered


@dataclass(frozen=True)
class RateLimited:
    key: AttemptKey
    wait: float
    asked: bool  # the server named the wait


@dataclass(frozen=True)
class Finished:
    result: AttemptResult
    transcript: bytes = b""
    grading: Grade | JudgeQuestion | None = None
    fatal: Failure | None = None
    learned: Settings | None = None  # if a refusal changed the settings


ToWorker = Setup | Start | Pause | Proceed | Halt
ToController = RateLimited | Finished
