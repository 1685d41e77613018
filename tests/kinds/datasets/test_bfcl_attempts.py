import copy
import json
from dataclasses import replace

import pytest

from pytest_eai.records.reply import Reply
from tests.kinds.datasets.chats import DONE, RehearsingChat, ScriptedChat, calling

FILES = "multi_turn_base_1"


def right_reply(kind, task):
    return calling(*kind.rehearse(task, task.messages, correct=True).calls)


def names(tools):
    return {tool["function"]["name"] for tool in tools}


@pytest.mark.parametrize(
    ("reply", "correct"),
    [
        (Reply("No tool fits."), True),
        (calling(("anything", {})), False),
        (calling(("anything", '{"n": ')), False),
        (Reply("Let me", cut=True), False),
        (Reply("<tool_call>f", markup="<tool_call>"), False),
        (Reply(" ", reasoning="No tool fits."), False),
    ],
)
async def test_only_a_clean_text_reply_abstains(bfcl, all_tasks, reply, correct):
    grade = await bfcl.attempt(all_tasks["irrelevance_0"], ScriptedChat(reply))
    assert grade.correct is correct


async def test_a_call_counts_under_the_name_sent_and_is_never_repaired(bfcl, all_tasks):
    task = all_tasks["simple_python_1"]
    assert names(task.tools) == {"math_factorial"}
    cases = [
        ("math_factorial", '{"number": 5}', True),
        ("math.factorial", '{"number": 5}', False),
        ("math_factorial", '{"number": "5"}', False),
        ("math_factorial", '{"number": 5.0}', False),
        ("math_factorial", '{"number": 5', False),
        ("math_factorial", "[5]", False),
    ]
    for name, arguments, correct in cases:
        grade = await bfcl.attempt(task, ScriptedChat(calling((name, arguments))))
        assert grade.correct is correct, (name, arguments)


async def test_arguments_that_break_the_checker_are_wrong_and_no_fault_of_ours(bfcl, all_tasks):
    task = all_tasks["simple_python_14"]
    ((name, arguments),) = bfcl.rehearse(task, task.messages, correct=True).calls
    too_large_for_a_float = calling((name, arguments | {"x_value": 10**400}))
    grade = await bfcl.attempt(task, ScriptedChat(too_large_for_a_float))
    assert not grade.correct
    assert "cannot compare" in grade.why


async def test_only_the_tasks_own_tools_run_and_values_stay_data(bfcl, all_tasks, tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    strangers = [code, "_load_scenario", "__init__", "power", "ls<|channel|>commentary"]
    chat = ScriptedChat(calling(*((name, {}) for name in strangers), ("echo", {"content": code})))
    await bfcl.attempt(all_tasks[FILES], chat)
    *refused, echoed = chat.tool_results
    assert refused == [
        f"Error during execution: there is no function named {n!r}" for n in strangers
    ]
    assert code in echoed
    assert list(tmp_path.iterdir()) == []


async def test_a_call_that_raises_is_answered_and_the_turn_goes_on(bfcl, all_tasks):
    task = all_tasks[FILES]
    chat = ScriptedChat(calling(("ls", {"colour": 1})), right_reply(bfcl, task), DONE)
    grade = await bfcl.attempt(task, chat)
    assert "unexpected keyword argument 'colour'" in chat.tool_results[0]
    assert grade.why.startswith("Turn 2:")


async def test_one_malformed_call_stops_all_and_each_id_is_answered(bfcl, all_tasks):
    task = all_tasks[FILES]
    broken = calling(("mkdir", {"dir_name": "stray"}), ("ls", '{"a": '))
    chat = ScriptedChat(right_reply(bfcl, task), broken)
    grade = await bfcl.attempt(task, chat)
    assert grade.why.startswith("Turn 2:")  # the stray folder would have failed turn 1
    *_, first, second, next_turn = chat.requests[2][0]
    assert [first["tool_call_id"], second["tool_call_id"]] == ["call_0", "call_1"]
    assert "malformed" in first["content"]
    assert next_turn["role"] == "user"


@pytest.mark.parametrize(("steps", "why"), [(20, "Turn 2:"), (21, "Turn 1: it was still calling")])
async def test_the_21st_calling_reply_of_a_turn_ends_the_attempt(bfcl, all_tasks, steps, why):
    task = all_tasks[FILES]
    grade = await bfcl.attempt(task, ScriptedChat(*[right_reply(bfcl, task)] * steps))
    assert grade.why.startswith(why)


async def test_reasoning_goes_back_with_the_calls(bfcl, all_tasks):
    reply = replace(calling(("pwd", {})), reasoning="Where?", reasoning_field="reasoning_content")
    chat = ScriptedChat(reply)
    await bfcl.attempt(all_tasks[FILES], chat)
    assert chat.requests[1][0][1]["reasoning_content"] == "Where?"


async def test_a_withheld_tool_arrives_at_its_turn_and_the_task_is_untouched(bfcl, all_tasks):
    task = all_tasks["multi_turn_miss_func_0"]
    before = copy.deepcopy(task)
    offered = {}

    class Watching(RehearsingChat):
        async def ask(self, messages, tools=()):
            offered[sum(message["role"] == "user" for message in messages)] = names(tools)
            return await super().ask(messages, tools)

    assert (await bfcl.attempt(task, Watching(bfcl, task, correct=True))).correct
    assert ["sort" in tools for tools in offered.values()] == [False, False, False, True, True]
    assert task == before


async def test_no_state_outlives_an_attempt(bfcl, all_tasks):
    chats = [ScriptedChat(calling(("mkdir", {"dir_name": "new"}))) for _ in range(2)]
    for chat in chats:
        await bfcl.attempt(all_tasks[FILES], chat)
    assert [chat.tool_results for chat in chats] == [["None"], ["None"]]


async def test_long_context_data_is_fresh_too(bfcl, all_tasks):
    task = all_tasks["multi_turn_long_context_150"]
    token = task.expected["scenario"]["config"]["TravelAPI"]["access_token"]

    async def results(*calls):
        chat = ScriptedChat(calling(*calls))
        await bfcl.attempt(task, chat)
        return chat.tool_results

    cards = ("get_all_credit_cards", {})
    (before,) = await results(cards)
    card = list(json.loads(before)["credit_card_list"])[-1]  # one of the padding
    (history,) = await results(("get_booking_history", {"access_token": token}))
    booking = next(iter(json.loads(history)["booking_history"]))
    insure = {"access_token": token, "insurance_type": "basic", "insurance_cost": 1.0}
    _, after = await results(
        ("purchase_insurance", insure | {"booking_id": booking, "card_id": card}), cards
    )
    assert after != before
    assert await results(cards) == [before]


def test_a_rehearsal_declines_another_tasks_conversation(bfcl, all_tasks):
    base, padded = all_tasks["multi_turn_base_28"], all_tasks["multi_turn_long_context_28"]
    opening = [*base.messages, calling(("ls", {})).as_message()]
    long_result = [*opening, {"role": "tool", "tool_call_id": "call_0", "content": "x" * 3000}]
    assert bfcl.rehearse(base, long_result, correct=True) is None
    assert bfcl.rehearse(padded, long_result, correct=True) is not None
    other_turn = [*base.messages, DONE.as_message(), {"role": "user", "content": "Now what?"}]
    assert bfcl.rehearse(base, other_turn, correct=True) is None
