"""Three kinds that generate their tasks, and grade as `tool-calls` and `exact-answer` do."""

from collections.abc import Mapping, Sequence

from pytest_eai.kinds.entry import chosen_tasks, entry_error, refuse_unknown_options
from pytest_eai.kinds.exact_answer import ExactAnswer
from pytest_eai.kinds.lite import reasoning, recall, tools
from pytest_eai.kinds.lite.drafts import LEVELS, Dice, Family
from pytest_eai.kinds.tool_calls import ToolCalls
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Task

MAX_TASKS = 1000


class LiteTools(ToolCalls):
    name = "lite-tools"

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        return _generate(tools.FAMILIES, spec)


class LiteReasoning(ExactAnswer):
    name = "lite-reasoning"

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        return _generate(reasoning.FAMILIES, spec)


class LiteRecall(ExactAnswer):
    name = "lite-recall"

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        return _generate(recall.FAMILIES, spec)


def _generate(families: Mapping[str, Family], spec: EvalSpec) -> list[Task]:
    """Goes round the families, a level higher each round. No two prompts are the same."""
    seed, count = _options(spec, default_count=len(families) * LEVELS)
    names = list(families)
    by_prompt: dict[str, Task] = {}
    for position in range(count):
        round_, turn = divmod(position, len(names))
        family = names[turn]
        task_id = f"{family}-{round_ + 1}"
        dice = Dice(f"{seed}/{spec.kind}/{task_id}")
        draft = families[family](dice, round_ % LEVELS)
        while draft.prompt in by_prompt:
            draft = families[family](dice, round_ % LEVELS)
        messages = [{"role": "user", "content": draft.prompt}]
        by_prompt[draft.prompt] = Task(task_id, messages, draft.tools, draft.expected, family)
    return chosen_tasks(list(by_prompt.values()), spec)


def _options(spec: EvalSpec, default_count: int) -> tuple[object, int]:
    refuse_unknown_options(spec, known=("seed", "tasks"))
    if spec.file is not None:
        raise entry_error(spec, f"the kind {spec.kind!r} generates its tasks, and takes no `file`")
    count = spec.options.get("tasks", default_count)
    if type(count) is not int or not 1 <= count <= MAX_TASKS:
        raise entry_error(spec, f"the option 'tasks' must be a whole number from 1 to {MAX_TASKS}")
    return spec.options.get("seed", 1), count
