"""The same tasks for inspect-ai. It runs in that tool's own environment."""

from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import generate


@task
def speed() -> Task:
    tasks = json_dataset("tasks.jsonl", FieldSpec(input="messages", target="answer"))
    return Task(dataset=tasks, solver=generate(), scorer=match())
