import json

import pytest

from pytest_eai.kinds.tool_calls import ToolCalls
from pytest_eai.records.reply import Reply
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Task
from tests.kinds.scripted import MESSAGES, ScriptedChat, calling, is_correct, rehearsal_is_correct

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("f", "g")]
F1, F2, G1 = ("f", {"n": 1}), ("f", {"n": 2}), ("g", {"n": 1})
MARKUP = '<tool_call>{"name": "f", "arguments": {"n": 1}}</tool_call>'


def expecting(*calls):
    expected = [{"name": name, "arguments": arguments} for name, arguments in calls]
    return Task("t", MESSAGES, TOOLS, expected)


async def accepts(calls, reply):
    return await is_correct(ToolCalls(), expecting(*calls), reply)


async def test_the_task_is_sent_once_and_a_mistake_is_named():
    chat = ScriptedChat(calling(F1))
    grade = await ToolCalls().attempt(expecting(F1, F2), chat)
    assert chat.asked == [(MESSAGES, TOOLS)]
    assert grade.why == 'missing call f({"n": 2})'


async def test_order_and_accompanying_text_do_not_matter():
    assert await accepts([F1, F2, G1, F1], calling(G1, F1, F1, F2, content="On it."))


@pytest.mark.parametrize("made", [[], [F1], [F1, F1], [F1, G1], [F1, F2, F2]])
async def test_just_those_calls_are_needed(made):
    assert not await accepts([F1, F2], calling(*made))


@pytest.mark.parametrize(
    ("wanted", "sent"),
    [
        (5, "5.0"),
        (100.0, "1e2"),
        ({"a": [1], "b": None}, '{"b":null,"a":[1.0]}'),
        ("é", '"\\u00e9"'),
    ],
)
async def test_equal_json_values_match(wanted, sent):
    assert await accepts([("f", {"n": wanted})], calling(("f", f'{{"n": {sent}}}')))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (5, "5"),
        ([], "[]"),
        (1, True),
        (0, False),
        ([{"a": 1}], [{"a": True}]),
        (None, False),
        ([1, 2], [2, 1]),
        ({}, {"a": None}),
        ("a", "A"),
    ],
)
async def test_values_are_never_coerced(one, other):
    assert not await accepts([("f", {"n": one})], calling(("f", {"n": other})))
    assert not await accepts([("f", {"n": other})], calling(("f", {"n": one})))


@pytest.mark.parametrize("sent", ['{"n": 1', '{"n":1}{"n":1}', '"{\\"n\\": 1}"'])
async def test_malformed_arguments_are_never_repaired(sent):
    assert not await accepts([F1], calling(("f", sent)))


@pytest.mark.parametrize(
    "reply",
    [
        Reply(MARKUP, markup="<tool_call>"),
        Reply(reasoning=MARKUP, markup="<tool_call>"),
        calling(("f<|channel|>commentary", {"n": 1}), markup="<|channel|>"),
    ],
)
async def test_markup_is_never_parsed_or_cleaned(reply):
    assert not await accepts([F1], reply)


async def test_answering_in_words_is_right_when_no_call_is_expected():
    assert await accepts([], Reply("Hello."))
    assert not await accepts([], calling(F1, content="Hello."))


@pytest.mark.parametrize(
    "reply", [Reply(MARKUP, markup="<tool_call>"), Reply("Let me", cut=True), calling(("f", "{"))]
)
async def test_a_failed_call_is_no_abstention(reply):
    assert not await accepts([], reply)


async def test_an_empty_reply_is_no_abstention():
    assert not await accepts([], Reply(" \n", reasoning="No tool is needed."))


@pytest.mark.parametrize("correct", [True, False])
@pytest.mark.parametrize(
    "calls", [[], [F1, F2], [("f", {})], [("f", {"a": [1], "b": False})], [("f", {"n": 0})]]
)
async def test_a_rehearsal_is_graded_as_asked(calls, correct):
    assert await rehearsal_is_correct(ToolCalls(), expecting(*calls), correct=correct) is correct


WITH_DEFAULTS = {
    "properties": {
        "n": {"default": 1},
        "unit": {"default": "C"},
        "stops": {"items": {"anyOf": [{"$ref": "#/$defs/stop"}]}},
    },
    "required": ["n"],
    "$defs": {"stop": {"properties": {"nights": {"default": 1}}}},
}


@pytest.mark.parametrize(
    ("wanted", "sent", "equal"),
    [
        ({"n": 1}, {"n": 1, "unit": "C"}, True),
        ({"n": 1, "unit": "C"}, {"n": 1}, True),
        ({"n": 1, "stops": [{}]}, {"n": 1, "stops": [{"nights": 1.0}]}, True),
        ({"n": 1, "stops": [{}]}, {"n": 1, "stops": [{"nights": True}]}, False),
        ({"n": 1}, {"n": 1, "unit": "F"}, False),
        ({"n": 1}, {}, False),
    ],
)
async def test_an_optional_argument_at_its_default_equals_one_left_out_if_asked(
    wanted, sent, equal
):
    tools = [{"type": "function", "function": {"name": "f", "parameters": WITH_DEFAULTS}}]
    calls, reply = [{"name": "f", "arguments": wanted}], calling(("f", sent))
    lenient = Task("t", MESSAGES, tools, [{**calls[0], "ignore_defaults": True}])
    assert await is_correct(ToolCalls(), lenient, reply) == equal
    assert not await is_correct(ToolCalls(), Task("t", MESSAGES, tools, calls), reply)


@pytest.mark.parametrize("options", [{}, {"ignore_defaults": True}])
def test_each_expected_call_holds_the_option_to_ignore_defaults(options, tmp_path):
    line = {"id": "t", "messages": MESSAGES, "tools": TOOLS, "calls": [{"name": "f"}]}
    file = tmp_path / "tasks.jsonl"
    file.write_text(json.dumps(line))
    (task,) = ToolCalls().load(EvalSpec("e", "tool-calls", 1, file=file, options=options))
    assert task.expected == [{"name": "f", "arguments": {}, **options}]
