import json
import re
from collections import Counter
from dataclasses import replace
from functools import cache

import jsonschema
import pytest

from pytest_eai.config.suites import read_suite
from pytest_eai.kinds.builtin import pytest_eai_kinds
from pytest_eai.kinds.loading import load_evals
from pytest_eai.records.errors import UsageError
from pytest_eai.records.values import CHARS_PER_TOKEN
from tests.kinds import lite_solvers
from tests.kinds.scripted import rehearsal_is_correct

SEEDS = (1, 2, 3)


def load(**changes):
    suite = read_suite("lite")
    suite = replace(suite, evals=tuple(replace(spec, **changes) for spec in suite.evals))
    kinds = {kind.name: kind for kind in pytest_eai_kinds()}
    return {loaded.spec.name: loaded for loaded in load_evals(suite, kinds)}


@cache
def lite(seed=None):
    return load() if seed is None else load(options={"seed": seed})


def prompt_of(task):
    return task.messages[0]["content"]


def leaves(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [value]


def test_its_size_and_families():
    shape = {
        name: (loaded.spec.repeats, list(Counter(t.category for t in loaded.tasks).values()))
        for name, loaded in lite().items()
    }
    assert shape == {"tools": (5, [6] * 6), "reasoning": (5, [6] * 5), "recall": (5, [6] * 4)}


def test_it_is_the_same_everywhere():
    """Saved references hold these, so a change to the tasks needs a new version of the suite."""
    assert {name: loaded.info.fingerprint[:16] for name, loaded in lite().items()} == {
        "tools": "9ba3673da932ccb6",
        "reasoning": "fadc6e5e9b1185fd",
        "recall": "4b7e157b165d16c2",
    }


def test_every_prompt_is_distinct_across_evals_and_seeds():
    prompts = [prompt_of(t) for seed in (1, 2) for e in lite(seed).values() for t in e.tasks]
    assert len(set(prompts)) == len(prompts) == 180


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["reasoning", "recall"])
def test_every_answer_follows_from_its_prompt(name, seed):
    for task in lite(seed)[name].tasks:
        solve = getattr(lite_solvers, task.category.replace("-", "_"))
        assert str(solve(prompt_of(task))) == task.expected, task.id


@pytest.mark.parametrize("seed", SEEDS)
def test_every_call_fits_its_tool_and_is_stated_in_its_prompt(seed):
    for task in lite(seed)["tools"].tasks:
        schemas = {t["function"]["name"]: t["function"]["parameters"] for t in task.tools}
        prompt = prompt_of(task)
        stated = set(re.findall(r"\d+\.\d+|\w+", prompt))
        stated |= {str(int(hour) + 12) for hour in re.findall(r"(\d+) pm", prompt)}
        stated |= {str(w in ("on", "with")) for w in re.findall(r"fan (\w+)", prompt)}
        stated |= {str(w == "with") for w in re.findall(r"(\w+) its history", prompt)}
        for call in task.expected:
            jsonschema.Draft202012Validator(schemas[call["name"]]).validate(call["arguments"])
            assert set(map(str, leaves(call["arguments"]))) <= stated, task.id
        assert len(task.expected) == len({json.dumps(call) for call in task.expected})
        assert (len(task.expected) > 1) == (task.category in ("parallel", "mixed"))
        assert (not task.expected) == (task.category == "needless")


def test_recall_spans_lengths_and_depths():
    tasks = lite()["recall"].tasks
    tokens = [task.prompt_chars / CHARS_PER_TOKEN for task in tasks]
    assert (min(tokens), max(tokens)) == pytest.approx((500, 8000), rel=0.05)
    lookups = [task for task in tasks if task.category == "lookup"]
    depths = [prompt_of(task).index(task.expected) / len(prompt_of(task)) for task in lookups]
    assert {int(depth * 4) for depth in depths} >= {0, 1, 3}


@pytest.mark.parametrize("correct", [True, False])
async def test_every_rehearsal_is_graded_as_asked(correct):
    for loaded in lite().values():
        for task in loaded.tasks:
            assert await rehearsal_is_correct(loaded.kind, task, correct=correct) is correct


def test_fewer_tasks_are_the_first_ones():
    assert load(options={"tasks": 7})["recall"].tasks == lite()["recall"].tasks[:7]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"tasks": 0}, "from 1 to 1000"), ({"tasks": True}, "whole"), ({"sed": 1}, "mean 'seed'")],
)
def test_bad_options_are_refused(options, expected):
    with pytest.raises(UsageError, match=expected):
        load(options=options)
