"""What the kinds share in reading an eval's entry: its file, its `ids` and its `options`."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from pytest_eai.config.places import suggestion
from pytest_eai.records.errors import UsageError
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Task
from pytest_eai.records.values import JsonObject


def entry_error(spec: EvalSpec, cause: str) -> UsageError:
    return UsageError(f"{spec.place or spec.name}: {cause}")


def task_file(spec: EvalSpec, options: Collection[str] = ()) -> Path:
    refuse_unknown_options(spec, known=options)
    if spec.file is None:
        raise entry_error(spec, f"the kind {spec.kind!r} needs a `file` of tasks")
    if not os.path.exists(spec.file):
        raise entry_error(spec, f"there is no task file {spec.file}")
    return spec.file


def refuse_unknown_options(spec: EvalSpec, known: Collection[str]) -> None:
    for name in spec.options:
        if name not in known:
            advice = suggestion(name, known)
            raise entry_error(spec, f"the kind {spec.kind!r} has no option {name!r}. {advice}")


def flag(spec: EvalSpec, name: str) -> bool:
    value = spec.options.get(name, False)
    if not isinstance(value, bool):
        raise entry_error(spec, f"the option {name!r} must be true or false")
    return value


def task_of(line: JsonObject, expected: object) -> Task:
    category = line.get("category") or ""
    return Task(line["id"], line["messages"], line.get("tools", []), expected, category)


def chosen_tasks(tasks: Sequence[Task], spec: EvalSpec) -> list[Task]:
    """The tasks that the entry's `ids` name, or all if it has none."""
    if spec.ids is None:
        return list(tasks)
    by_id = {task.id: task for task in tasks}
    for task_id in spec.ids:
        if task_id not in by_id:
            advice = suggestion(task_id, by_id)
            raise entry_error(spec, f"`ids` names {task_id!r}, which is no task's id. {advice}")
    return [by_id[task_id] for task_id in spec.ids]
