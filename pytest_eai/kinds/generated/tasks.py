"""A task from its id, a level and a seed. Its prompt names them, so it can be made again."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import ClassVar

from pytest_eai.kinds.answer import Answer
from pytest_eai.kinds.base import Kind
from pytest_eai.kinds.entry import entry_error, refuse_unknown_options
from pytest_eai.kinds.generated import reasoning, tools
from pytest_eai.kinds.lite.drafts import Dice
from pytest_eai.kinds.tool_calls import ToolCalls
from pytest_eai.records.suite import EvalSpec, SuiteSpec
from pytest_eai.records.task import Task

SIZES = (1, 2, 3, 4, 6, 9, 13, 20, 30, 45, 70, 100)  # by level
USUAL_LEVEL = 4
TRIALS = 16  # tasks of each family that only serve to find its level
LONGEST_PROMPT = 32_000  # tokens

_SHORT = {
    **{each.__name__: each for each in (tools.pick, tools.select, tools.amend)},
    **{each.__name__: each for each in (reasoning.total, reasoning.product, reasoning.swaps)},
    **{each.__name__: each for each in (reasoning.count, reasoning.rank, reasoning.trace)},
}
_LONG = {"tally": reasoning.tally, "history": reasoning.history}
FAMILIES = {
    "tools": ("pick", "select", "amend"),
    "reasoning": ("total", "product", "swaps", "count", "rank", "trace"),
    "recall": ("tally", "history"),
}
_EVAL_OF = {family: name for name, families in FAMILIES.items() for family in families}
_HEADING = re.compile(
    r"Exercise ([a-z]+)-(trial)?(\d{1,6})\.(\d{1,2})\.(\d{1,5})(?:\.(-?\d{1,20}))?\n"
)


def task_id(family: str, number: int, *, counts: bool = True) -> str:
    return f"{family}-{'' if counts else 'trial'}{number}"


def trials_of(family: str) -> list[str]:
    return [task_id(family, n + 1, counts=False) for n in range(TRIALS)]


def is_trial(task: str) -> bool:
    return "-trial" in task


def family_of(task: str) -> str:
    return task.partition("-")[0]


def make_task(
    name: str, level: int = USUAL_LEVEL, longest: int = LONGEST_PROMPT, seed: int = 0
) -> Task:
    ending = f".{seed}" if seed else ""
    family, dice = family_of(name), Dice(name + ending)
    if family in _LONG:
        draft = _LONG[family](dice, SIZES[level], _length(name, longest))
    else:
        draft, longest = _SHORT[family](dice, SIZES[level]), 0
    prompt = f"Exercise {name}.{level}.{longest}{ending}\n\n{draft.prompt}"
    return Task(name, [{"role": "user", "content": prompt}], draft.tools, draft.expected, family)


def task_with_prompt(prompt: str) -> tuple[str, Task, int] | None:
    """Its eval, the task and its level, if this is a generated task's whole prompt."""
    if not (heading := _HEADING.match(prompt)):
        return None
    family, trial, number, level, longest, seed = heading.groups()
    if family not in _EVAL_OF or int(level) >= len(SIZES):
        return None
    task = make_task(
        task_id(family, int(number), counts=not trial), int(level), int(longest), int(seed or 0)
    )
    return (_EVAL_OF[family], task, int(level)) if task.messages[0]["content"] == prompt else None


def _length(name: str, longest: int) -> int:
    """Half as many tasks at each doubling, so that every length costs alike. The longest come
    first, so that a run that ends early has met them."""
    if is_trial(name):
        return min(longest, LONGEST_PROMPT // 16)
    place = (int(name.partition("-")[2]) - 1) % 32 or 32
    return min(longest, LONGEST_PROMPT // 32 * (place & -place))


@cache  # each model of a fleet plans the same ones
def _planned(name: str) -> Task:
    return make_task(name)


class _Generated(Kind):
    eval: ClassVar[str]

    def load(self, spec: EvalSpec) -> Sequence[Task]:
        refuse_unknown_options(spec, known=("tasks", "families"))
        count, families = spec.options.get("tasks"), FAMILIES[self.eval]
        if wanted := spec.options.get("families"):  # a saved reference may hold fewer
            families = tuple(each for each in families if each in wanted) or families
        if type(count) is not int or count < 1:
            raise entry_error(spec, "the option 'tasks' must be a whole number, 1 or more")
        places = (divmod(n, len(families)) for n in range(count))
        ids = [task_id(families[turn], lap + 1) for lap, turn in places]
        ids += [trial for family in families for trial in trials_of(family)]
        return list(map(_planned, ids))

    def expected_tokens(self, task: Task) -> tuple[int, int]:
        return super().expected_tokens(task)[0], 150 if task.tools else 450


class GeneratedTools(_Generated, ToolCalls):
    name = "generated-tools"
    eval = "tools"


class GeneratedReasoning(_Generated, Answer):
    name = "generated-reasoning"
    eval = "reasoning"


class GeneratedRecall(_Generated, Answer):
    name = "generated-recall"
    eval = "recall"

    def longest_prompt_tokens(self, spec: EvalSpec) -> int:
        return 0  # they are cut to fit any window


KINDS: dict[str, type[Kind]] = {
    kind.eval: kind for kind in (GeneratedTools, GeneratedReasoning, GeneratedRecall)
}


def suite_for(counts: Mapping[str, int], families: Collection[str] = ()) -> SuiteSpec:
    """Describes so many tasks of each eval, from all the families or from those named."""
    evals = (
        EvalSpec(name, kind.name, 1, options={"tasks": counts[name], "families": list(families)})
        for name, kind in KINDS.items()
    )
    return SuiteSpec("generated", "1", tuple(evals), "generated")


def suite_of(tasks: Collection[tuple[str, str]]) -> SuiteSpec:
    """Describes the suite that had these tasks, each given by its eval and its id."""
    counts = Counter(name for name, task in tasks if not is_trial(task))
    return suite_for(counts, {family_of(task) for _, task in tasks})
