"""Small suites, and requests for their tasks."""

from functools import cache

from pytest_eai.config.suites import read_suite
from pytest_eai.kinds.builtin import pytest_eai_kinds
from pytest_eai.kinds.loading import LoadedEval, load_evals
from pytest_eai.records.run import EvalInfo
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Task
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.model import SimulatedModel
from pytest_eai.simulator.request import read_request
from pytest_eai.simulator.task_lookup import TaskLookup

KINDS = {kind.name: kind for kind in pytest_eai_kinds()}


def user(text):
    return [{"role": "user", "content": text}]


def tool(name):
    properties = {"n": {"type": "integer"}, "code": {"type": "string"}}
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def loaded(name, kind, tasks):
    kind = KINDS.get(kind, kind)
    info = EvalInfo(name, kind.name, 3, ())
    return LoadedEval(EvalSpec(name, kind.name, 3), kind, tuple(tasks), info)


FACTS = [Task(f"f{n}", user(f"Say {n}. " + "Pad. " * 200), expected=str(n)) for n in range(300)]
TWO_CALLS = Task(
    "two",
    user("Add twice."),
    [tool("math.add")],
    [{"name": "math.add", "arguments": {"n": n, "code": "77"}} for n in (1, 2)],
)
EVALS = (loaded("facts", "exact-answer", FACTS), loaded("tools", "tool-calls", [TWO_CALLS]))
_LOOKUP = TaskLookup(EVALS)


@cache
def lite():
    return load_evals(read_suite("lite"), KINDS)


def model(name="a", **switches):
    return SimulatedModel(_LOOKUP, Deployment(**switches), name)


def body_for(task, **fields):
    return {"model": "m", "messages": task.messages, "tools": task.tools, **fields}


def answer(simulated, task, repeat=1, **fields):
    return simulated.answer(read_request(body_for(task, **fields)), repeat and str(repeat))


def answers(simulated, repeat=1, **fields):
    return [answer(simulated, task, repeat, **fields) for task in FACTS]
