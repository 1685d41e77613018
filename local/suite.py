"""A suite that a 360M model gets mostly right on one CPU core.

An eval's tasks differ only in their last lines, so that the server's prompt cache does most of the
reading. Worked examples stand in for instructions, which so small a model does not follow.
"""

import json
import random
from pathlib import Path

import yaml

from pytest_eai.records.values import JsonObject

SEED = 1
NAMES = ("Rosa", "Kofi", "Mei", "Ivan", "Lena", "Omar", "Tara", "Hugo", "Nina", "Sam", "Ada", "Raj")
THINGS = ("pens", "cups", "books", "coins", "eggs", "hats")
FILLERS = (
    "The hall is swept every morning.",
    "Nobody may leave bags on the floor.",
    "The lights go off at ten.",
    "Lost keys are kept at the desk.",
    "Wet coats hang by the door.",
)
TOOLS = {
    "weather": {"city": "string"},
    "timer": {"minutes": "integer"},
    "buy": {"item": "string", "count": "integer"},
}
Request = tuple[str, str, JsonObject]  # what the user says, and the call that serves it
EXAMPLE_REQUESTS: tuple[Request, ...] = (
    ("Is it cold in Rome?", "weather", {"city": "Rome"}),
    ("Remind me in 5 minutes.", "timer", {"minutes": 5}),
    ("We need 2 lamps.", "buy", {"item": "lamps", "count": 2}),
)
REQUESTS: tuple[Request, ...] = (
    ("Is it raining in Oslo?", "weather", {"city": "Oslo"}),
    ("Do I need a coat in Lima?", "weather", {"city": "Lima"}),
    ("Wake me in twenty minutes.", "timer", {"minutes": 20}),
    ("The rice needs 12 minutes.", "timer", {"minutes": 12}),
    ("We are out of spoons, get nine.", "buy", {"item": "spoons", "count": 9}),
    ("Order 4 chairs.", "buy", {"item": "chairs", "count": 4}),
)


def _user(text: str) -> JsonObject:
    return {"role": "user", "content": text}


def _assistant(text: str) -> JsonObject:
    return {"role": "assistant", "content": text}


def tool_tasks() -> list[JsonObject]:
    tools = [
        {
            "type": "function",
            "function": {
                "name": name,
                "parameters": {
                    "type": "object",
                    "properties": {field: {"type": kind} for field, kind in fields.items()},
                },
            },
        }
        for name, fields in TOOLS.items()
    ]
    examples = []
    for text, name, arguments in EXAMPLE_REQUESTS:
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{name}", "type": "function", "function": function}
        examples += [_user(text), _assistant("") | {"tool_calls": [call]}]
    return [
        {
            "id": f"{name}-{number}",
            "messages": [*examples, _user(text)],
            "tools": tools,
            "calls": [{"name": name, "arguments": arguments}],
        }
        for number, (text, name, arguments) in enumerate(REQUESTS, 1)
    ]


def _story(name: str, thing: str, start: int, gain: int, loss: int) -> JsonObject:
    return _user(f"{name} has {start} {thing}, gets {gain} more, then loses {loss}. How many now?")


def sum_tasks() -> list[JsonObject]:
    rng = random.Random(SEED)
    examples = [
        _story("Jo", "keys", 12, 7, 4),
        _assistant("12+7=19, 19-4=15. Answer: 15"),
        _story("Al", "nuts", 25, 8, 6),
        _assistant("25+8=33, 33-6=27. Answer: 27"),
    ]
    tasks = []
    for name, thing in zip(NAMES, THINGS, strict=False):
        start, gain, loss = rng.randint(11, 59), rng.randint(3, 19), rng.randint(2, 9)
        messages = [*examples, _story(name, thing, start, gain, loss)]
        tasks.append({"id": thing, "messages": messages, "answer": str(start + gain - loss)})
    return tasks


def recall_tasks() -> list[JsonObject]:
    rng = random.Random(SEED)
    codes = dict(zip(NAMES, rng.sample(range(100, 1000), len(NAMES)), strict=True))
    document = "\n".join(
        f"{name}'s locker is {code}. {' '.join(rng.sample(FILLERS, 3))}"
        for name, code in codes.items()
    )
    examples = [_user(document), _assistant("I have read it.")]
    for name in NAMES[1::6]:
        answer = f"{name}'s locker is {codes[name]}. Answer: {codes[name]}"
        examples += [_user(f"What is {name}'s locker?"), _assistant(answer)]
    return [
        {
            "id": name.lower(),
            "messages": [*examples, _user(f"What is {name}'s locker?")],
            "answer": str(codes[name]),
        }
        for name in NAMES[::2]
    ]


EVALS = {
    "tools": ("tool-calls", tool_tasks),
    "sums": ("exact-answer", sum_tasks),
    "recall": ("exact-answer", recall_tasks),
}


def write_suite(folder: Path, *, repeats: int, tasks: int | None = None) -> Path:
    """Write the suite, with only the first `tasks` of each eval if that is given."""
    evals = []
    for name, (kind, make_tasks) in EVALS.items():
        lines = [json.dumps(task) + "\n" for task in make_tasks()[:tasks]]
        (folder / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
        evals.append({"name": name, "kind": kind, "file": f"{name}.jsonl", "repeats": repeats})
    path = folder / "suite.yaml"
    suite = {"name": "local", "version": "1", "evals": evals}
    path.write_text(yaml.safe_dump(suite, sort_keys=False), encoding="utf-8")
    return path
