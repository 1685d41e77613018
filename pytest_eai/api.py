"""The public Python names: what a kind, or an implementation of one of our hooks, may import."""

from pytest_eai.kinds.base import Chat, Kind, Rehearsal
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.errors import UsageError
from pytest_eai.records.reply import Reply, RequestFailed, ToolCall
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.summary import Summary
from pytest_eai.records.task import Grade, JudgeQuestion, Task

__all__ = [
    "AttemptResult",
    "Chat",
    "EvalSpec",
    "Grade",
    "JudgeQuestion",
    "Kind",
    "Rehearsal",
    "Reply",
    "RequestFailed",
    "Summary",
    "Task",
    "ToolCall",
    "UsageError",
]
