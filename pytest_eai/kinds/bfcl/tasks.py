"""Reads the wheel's rows into tasks, and its function docs into tools."""

from functools import cache

from pytest_eai.kinds.bfcl.wheel import Wheel
from pytest_eai.kinds.entry import choose
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Task
from pytest_eai.records.values import JsonObject

STANDARD_QUOTAS = {
    "multi_turn_base": 70,
    "multi_turn_miss_func": 60,
    "multi_turn_miss_param": 60,
    "multi_turn_long_context": 60,
    "parallel": 55,
    "parallel_multiple": 55,
    "live_parallel": 16,
    "live_parallel_multiple": 24,
    "simple_python": 15,
    "multiple": 15,
    "live_simple": 15,
    "live_multiple": 25,
    "irrelevance": 15,
    "live_irrelevance": 15,
}

# Each simulator's class, and the stem that its module and its file of docs share.
SIMULATORS = {
    "GorillaFileSystem": "gorilla_file_system",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TwitterAPI": "posting_api",
    "TicketAPI": "ticket_api",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "VehicleControlAPI": "vehicle_control",
}

_MORE_TOOLS = {"role": "user", "content": "More functions are now available to you. Please go on."}
_JSON_TYPES = {"dict": "object", "tuple": "array", "any": "string", "float": "number"}
_SYNTAX_NOTE = " This function follows Python 3 syntax."


def is_multi_turn(category: str) -> bool:
    return category.startswith("multi_turn")


def is_irrelevance(category: str) -> bool:
    return category.endswith("irrelevance")


def read_tasks(wheel: Wheel, spec: EvalSpec) -> list[Task]:
    rows = {
        row["id"]: row for name in STANDARD_QUOTAS for row in wheel.rows(f"BFCL_v4_{name}.json")
    }
    categories = {id: id.rpartition("_")[0] for id in rows}

    @cache
    def truths(category: str) -> JsonObject:
        answers = wheel.rows(f"possible_answer/BFCL_v4_{category}.json")
        return {answer["id"]: answer["ground_truth"] for answer in answers}

    @cache
    def tools_of(simulator: str) -> list[JsonObject]:
        docs = wheel.rows(f"multi_turn_func_doc/{SIMULATORS[simulator]}.json")
        return [as_tool(doc) for doc in docs]

    def task_of(row: JsonObject, category: str) -> Task:
        truth = [] if is_irrelevance(category) else truths(category)[row["id"]]
        if not is_multi_turn(category):
            return _single_turn_task(row, category, truth)
        tools = [tool for simulator in row["involved_classes"] for tool in tools_of(simulator)]
        return _multi_turn_task(row, category, truth, tools)

    chosen = choose(spec, categories, sum(STANDARD_QUOTAS.values()), STANDARD_QUOTAS)
    return [task_of(rows[id], categories[id]) for id in chosen]


def _single_turn_task(row: JsonObject, category: str, truth: list[JsonObject]) -> Task:
    tools = [as_tool(doc) for doc in row["function"]]
    expected = {"docs": row["function"], "truth": truth}
    return Task(row["id"], row["question"][0], tools, expected, category)


def _multi_turn_task(
    row: JsonObject, category: str, truth: list[list[str]], tools: list[JsonObject]
) -> Task:
    """Each turn has the messages and the tools that it adds, and the calls that solve it."""
    withheld = row.get("missed_function", {})
    first_turn = {name: int(turn) for turn, names in withheld.items() for name in names}
    turns: list[JsonObject] = [
        {
            "messages": messages or [_MORE_TOOLS],
            "tools": [t for t in tools if first_turn.get(t["function"]["name"], 0) == index],
            "truth": calls,
        }
        for index, (messages, calls) in enumerate(zip(row["question"], truth, strict=True))
    ]
    scenario = {
        "simulators": {name: SIMULATORS[name] for name in row["involved_classes"]},
        "config": row["initial_config"],
        "long_context": category == "multi_turn_long_context",
        "functions": [tool["function"]["name"] for tool in tools],
    }
    opening = turns[0]
    expected = {"scenario": scenario, "first_truth": opening["truth"], "later_turns": turns[1:]}
    return Task(row["id"], opening["messages"], opening["tools"], expected, category)


def turns_of(task: Task) -> list[JsonObject]:
    first = {"messages": task.messages, "tools": task.tools, "truth": task.expected["first_truth"]}
    return [first, *task.expected["later_turns"]]


def tool_name(function_name: str) -> str:
    return function_name.replace(".", "_")


def as_tool(doc: JsonObject) -> JsonObject:
    function = {
        "name": tool_name(doc["name"]),
        "description": doc["description"] + _SYNTAX_NOTE,
        "parameters": _json_schema(doc["parameters"]),
    }
    return {"type": "function", "function": function}


def _json_schema(original: JsonObject) -> JsonObject:
    schema = {key: value for key, value in original.items() if key != "optional"}
    schema["type"] = _JSON_TYPES.get(schema["type"], schema["type"])
    if "properties" in schema:
        schema["properties"] = {
            name: _json_schema(member) for name, member in schema["properties"].items()
        }
    if "items" in schema:
        schema["items"] = _json_schema(schema["items"])
    if schema["type"] != "string" and any(isinstance(v, str) for v in schema.get("enum", ())):
        # No value could satisfy it, so constrained decoding could not make the call.
        choices = schema.pop("enum")
        if schema.get("items", {}).get("type") == "string":
            schema["items"].setdefault("enum", choices)
    return schema
