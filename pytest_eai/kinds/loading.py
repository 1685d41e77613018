"""Loads a suite's tasks, and fingerprints what was loaded."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_eai.config.places import is_one_line, suggestion
from pytest_eai.kinds.base import Kind
from pytest_eai.kinds.entry import chosen_tasks, entry_error
from pytest_eai.records.errors import EaiError
from pytest_eai.records.images import image_urls, prompt_tokens
from pytest_eai.records.run import EvalInfo, TaskInfo
from pytest_eai.records.suite import EvalSpec, SuiteSpec
from pytest_eai.records.task import Task
from pytest_eai.records.values import digest


@dataclass(frozen=True)
class LoadedEval:
    spec: EvalSpec
    kind: Kind
    tasks: tuple[Task, ...]
    info: EvalInfo


def kind_of(spec: EvalSpec, kinds: Mapping[str, Kind]) -> Kind:
    if spec.kind not in kinds:
        advice = suggestion(spec.kind, sorted(kinds))
        raise entry_error(spec, f"no installed plugin offers the kind {spec.kind!r}. {advice}")
    return kinds[spec.kind]


def load_evals(suite: SuiteSpec, kinds: Mapping[str, Kind]) -> tuple[LoadedEval, ...]:
    # Every kind is looked up first: a misspelt one should not wait for another's download.
    chosen = [(spec, kind_of(spec, kinds)) for spec in suite.evals]
    return tuple(_load(spec, kind) for spec, kind in chosen)


def refuse_tasks_over(budget: float, evals: Sequence[LoadedEval]) -> None:
    """Refuses a task from a user's file whose prompt alone is more than a budget of tokens."""
    from pytest_eai.config.data_file import place_of

    for loaded in evals:
        for task, info in zip(loaded.tasks, loaded.info.tasks, strict=True):
            if (file := loaded.spec.file) and info.prompt_chars > budget:
                tokens = prompt_tokens([task.messages, task.tools])
                if tokens > budget:
                    raise place_of(task.id, file, loaded.spec.fields).error(
                        f"the prompt of {task.id!r} has about {tokens:,} tokens, and the budget is "
                        f"{budget:,.0f}. Remove the line, or raise --eai-tokens"
                    )


def _load(spec: EvalSpec, kind: Kind) -> LoadedEval:
    try:
        offered = list(kind.load(spec))
        _check(offered, spec)
        tasks = tuple(chosen_tasks(offered, spec))
        return LoadedEval(spec, kind, tasks, _describe(spec, kind, tasks))
    except EaiError:
        raise
    except Exception as error:
        source = f"{type(kind).__module__}.{type(kind).__qualname__}"
        cause = f"{type(error).__name__}: {error}"
        raise entry_error(
            spec, f"the kind {kind.name!r} ({source}) failed to load its tasks: {cause}"
        ) from error


def _check(tasks: Sequence[Task], spec: EvalSpec) -> None:
    if not tasks:
        raise entry_error(spec, f"the eval {spec.name!r} has no tasks")
    for task in tasks:
        if not isinstance(task, Task):
            raise TypeError(f"load() must return Task objects, not {type(task).__name__}")
        if not (isinstance(task.id, str) and is_one_line(task.id)):
            raise ValueError(f"a task's id must be one line of text, not {task.id!r}")
    task_id, count = Counter(task.id for task in tasks).most_common(1)[0]
    if count > 1:
        raise entry_error(spec, f"the task id {task_id!r} is given twice")


def _describe(spec: EvalSpec, kind: Kind, tasks: Sequence[Task]) -> EvalInfo:
    digests = [digest([t.id, t.messages, t.tools, t.expected, t.category]) for t in tasks]
    return EvalInfo(
        name=spec.name,
        kind=kind.name,
        repeats=spec.repeats,
        tasks=tuple(
            TaskInfo(t.id, t.category, t.prompt_chars, any(image_urls(t.messages))) for t in tasks
        ),
        weight=spec.weight,
        fingerprint=digest([kind.name, kind.version, sorted(digests)]),
        judged=kind.judged,
        confidential=kind.is_confidential(spec),
        by_agreement=kind.by_agreement,
        left_out=kind.left_out(spec),
    )
