"""What the kinds share in reading an eval's entry: its file, its options and its choice of tasks.

A subset, by quota or in proportion, is the same on every machine.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from pytest_eai.config.files import files_at
from pytest_eai.config.places import suggestion
from pytest_eai.records.errors import UsageError
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Task
from pytest_eai.records.values import JsonObject

_Value = TypeVar("_Value")
_TYPE_NAMES = {bool: "true or false", int: "a whole number", str: "text in quotes"}
_SALT = "pytest-eai/1:"


def entry_error(spec: EvalSpec, cause: str) -> UsageError:
    return UsageError(f"{spec.place or spec.name}: {cause}")


def task_file(spec: EvalSpec, options: Collection[str] = (), *, fields: bool = False) -> Path:
    refuse_unknown_options(spec, known=options)
    if spec.fields and not fields:
        raise entry_error(spec, f"the kind {spec.kind!r} takes no `fields`")
    if spec.file is None:
        raise entry_error(spec, f"the kind {spec.kind!r} needs a `file` of tasks")
    if not os.path.exists(files_at(spec.file)[0]):
        raise entry_error(spec, f"there is no task file {spec.file}")
    return spec.file


def refuse_unknown_options(spec: EvalSpec, known: Collection[str]) -> None:
    for name in spec.options:
        if name not in known:
            advice = suggestion(name, known)
            raise entry_error(spec, f"the kind {spec.kind!r} has no option {name!r}. {advice}")


def option(spec: EvalSpec, name: str, of_type: type[_Value]) -> _Value | None:
    value = spec.options.get(name)
    if value is None or type(value) is of_type:
        return value
    raise entry_error(spec, f"the option {name!r} must be {_TYPE_NAMES[of_type]}")


def sampling(spec: EvalSpec, default_size: int | None = None) -> tuple[int | None, int]:
    """How many of the file's records to draw, or None for all, and the seed to draw them by."""
    size, seed = option(spec, "sample", int), option(spec, "seed", int)
    if size is not None and size < 1:
        raise entry_error(spec, "the option 'sample' must be at least 1")
    return size or default_size, 1 if seed is None else seed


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


def check_entry(spec: EvalSpec, *own_options: str) -> None:
    """Refuse what is wrong with a data set's entry whatever the data, so before any download."""
    if spec.file is not None:
        raise entry_error(
            spec,
            f"the kind {spec.kind} takes no `file`. Name a local copy of its data in "
            f"endpoints.yaml: `datasets: {{{spec.kind}: PATH}}`.",
        )
    refuse_unknown_options(spec, ("count", "quotas", *own_options))
    if sum([spec.ids is not None, "count" in spec.options, "quotas" in spec.options]) > 1:
        raise entry_error(spec, "give only one of `ids`, `options.count` and `options.quotas`.")
    if not _is_count(spec.options.get("count", 1)):
        raise entry_error(spec, "`options.count` must be a whole number of tasks.")
    quotas = spec.options.get("quotas", {})
    if not isinstance(quotas, dict) or not all(map(_is_count, quotas.values())):
        raise entry_error(spec, "`options.quotas` must map categories to whole numbers of tasks.")


def choose(
    spec: EvalSpec,
    categories: Mapping[str, str],
    count: int,
    shares: Mapping[str, int] | None = None,
) -> list[str]:
    """The chosen ids, out of `categories`, which maps each id to its category. Unless the entry
    says otherwise they are `count` in all, split by `shares` or else by the categories' sizes."""
    if spec.ids is not None:
        _require_known(spec, "task id", spec.ids, categories)
        return list(spec.ids)
    sizes = Counter(categories.values())
    quotas = spec.options.get("quotas")
    if quotas is None:
        count = spec.options.get("count", count)
        if count > len(categories):
            raise entry_error(
                spec, f"{count} tasks are wanted, and the data has {len(categories)}."
            )
        quotas = apportion(count, shares or sizes)
    _require_known(spec, "category", quotas, sizes)
    ranked = sorted(categories, key=_rank)
    chosen: set[str] = set()
    for name, quota in quotas.items():
        if quota > sizes[name]:
            raise entry_error(
                spec, f"{quota} {name} tasks are wanted, and the data has {sizes[name]}."
            )
        chosen.update([task for task in ranked if categories[task] == name][:quota])
    return [task for task in categories if task in chosen]


def apportion(count: int, shares: Mapping[str, int]) -> dict[str, int]:
    """Largest remainder; a tie goes to the name that sorts first."""
    whole = sum(shares.values())
    quotas = {name: count * share // whole for name, share in shares.items()}
    by_remainder = sorted(shares, key=lambda name: (-(count * shares[name] % whole), name))
    for name in by_remainder[: count - sum(quotas.values())]:
        quotas[name] += 1
    return quotas


def _rank(task_id: str) -> str:
    return hashlib.sha256((_SALT + task_id).encode()).hexdigest()


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _require_known(spec: EvalSpec, what: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            advice = suggestion(str(name), known)
            raise entry_error(spec, f"the kind {spec.kind} has no {what} {name!r}. {advice}")
