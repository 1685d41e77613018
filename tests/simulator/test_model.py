"""The simulated model and the faults in its replies, with no HTTP."""

import json
from collections import Counter
from statistics import mean, median

import pytest

from pytest_eai.kinds.base import Kind, Rehearsal
from pytest_eai.records.task import JudgeQuestion, Task
from pytest_eai.simulator.completion import Refusal
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.simulator.model import SimulatedModel, judges_correct, task_skill
from pytest_eai.simulator.request import read_request
from pytest_eai.simulator.task_lookup import TaskLookup
from tests.simulator.suites import FACTS, TWO_CALLS, answer, answers, loaded, model, tool, user


def accuracy(replies):
    return mean(reply.right for reply in replies)


def thinking(replies):
    return median(len(reply.reasoning) for reply in replies)


@pytest.mark.parametrize("spread", [0, 1.5, 3])
def test_skills_average_the_switch_whatever_their_spread(spread):
    deployment = Deployment(skill=0.6, skill_spread=spread)
    skills = [task_skill(f"task {n}", deployment) for n in range(4000)]
    assert mean(skills) == pytest.approx(0.6, abs=0.02)
    assert (min(skills) < 0.05 and max(skills) > 0.95) == (spread > 0)


def test_right_means_the_tasks_own_answer():
    for task, reply in zip(FACTS, answers(model()), strict=True):
        assert (reply.content == f"Answer: {task.expected}") == reply.right


def test_an_attempt_depends_on_seed_name_and_repeat_alone():
    first = answers(model())
    used = model()
    answers(used, repeat=2)
    assert answers(used) == first
    for other in (answers(model(seed=1)), answers(model("b")), answers(model(), repeat=2)):
        agreement = mean(a.right == b.right for a, b in zip(first, other, strict=True))
        assert 0.72 < agreement < 0.92  # the same skills, drawn again; unrelated ones give 0.63


def test_without_a_repeat_each_sitting_is_the_next():
    simulated = model()
    counted = [answer(simulated, FACTS[0], None) for _ in range(3)]
    assert counted == [answer(model(), FACTS[0], repeat) for repeat in (1, 2, 3)]


def test_reasoning_grows_with_the_effort():
    efforts = ("none", "low", "medium", "high", "max")
    lengths = [thinking(answers(model(), reasoning_effort=effort)) for effort in efforts]
    assert lengths[0] == 0
    assert lengths == sorted(set(lengths))


def test_thinking_waits_for_its_switch():
    simulated = model(needs_thinking_switch=True)
    assert not answer(simulated, FACTS[0]).reasoning
    assert answer(simulated, FACTS[0], chat_template_kwargs={"thinking": True}).reasoning


@pytest.mark.parametrize(
    ("switches", "culprit", "lost"),
    [
        ({"loss": 0.3}, "unexplained", 0.3),
        ({"loss": 0.3, "loss_in": ("facts",)}, "unexplained", 0.3),
        ({"output_cap": 300}, "output-cap", 0.5),
        ({"truncate_at": 130}, "context-truncated", 0.5),
        ({"short_reasoning": 0.8}, "short-reasoning", 0.33),
        ({"empty_answers": 0.4}, "empty-answer", 0.4),
        ({"repetition": 0.2}, "repetition", 0.2),
        ({"filtered": 0.2}, "errors", 0.2),
    ],
    ids=["loss", "loss-in", "b1", "b2", "b13", "b12", "b14", "b7"],
)
def test_the_culprit_marks_exactly_what_a_sound_twin_gets_right(switches, culprit, lost):
    sound, faulty = answers(model()), answers(model(**switches))
    for twin, reply in zip(sound, faulty, strict=True):
        assert reply.culprit == (culprit if twin.right and not reply.right else None)
        assert reply.right == (twin.right and reply.content == twin.content)
    assert 1 - accuracy(faulty) / accuracy(sound) == pytest.approx(lost, abs=0.08)


def test_a_loss_in_another_eval_costs_nothing():
    assert answers(model(loss=1, loss_in=("tools",))) == answers(model())


def test_a_cap_takes_the_long_replies_and_shows_in_the_count():
    for twin, reply in zip(answers(model()), answers(model(output_cap=300)), strict=True):
        assert reply.completion_tokens == min(twin.completion_tokens, 300)
        assert (reply.finish_reason == "length") == (twin.completion_tokens >= 300)


def test_truncation_flattens_prompt_tokens():
    assert {reply.prompt_tokens for reply in answers(model(truncate_at=100))} == {100}


def test_short_reasoning_ignores_the_effort():
    simulated = model(short_reasoning=0.8)
    assert answers(simulated, reasoning_effort="max") == answers(simulated, reasoning_effort="low")
    assert thinking(answers(simulated)) == pytest.approx(thinking(answers(model())) / 5, rel=0.05)


def test_a_cache_repeats_itself():
    assert len({answer(model(cached=True), FACTS[0], n).reasoning for n in range(1, 5)}) == 1
    assert len({answer(model(), FACTS[0], n).reasoning for n in range(1, 5)}) == 4


@pytest.mark.parametrize(
    ("switch", "arguments", "culprit"),
    [
        (None, ['{"n": 1, "code": "77"}', '{"n": 2, "code": "77"}'], None),
        ("tool_markup", [], "tool-markup"),
        (
            "malformed_arguments",
            ['{"n": 1, "code": "77"', '{"n": 2, "code": "77"'],
            "tool-arguments",
        ),
        ("changed_types", ['{"n": "1", "code": 77}', '{"n": "2", "code": 77}'], "tool-arguments"),
        ("dropped_calls", ['{"n": 1, "code": "77"}'], "tool-arguments"),
    ],
    ids=["sound", "b8", "b9", "b10", "b11"],
)
def test_parser_faults(switch, arguments, culprit):
    switches = {switch: 1} if culprit else {}
    reply = answer(model(skill=1, **switches), TWO_CALLS)
    assert ([call.arguments for call in reply.calls], reply.culprit) == (arguments, culprit)
    assert ("<tool_call>" in reply.content) == (switch == "tool_markup")
    streams_only = model(skill=1, streamed_parser_only=True, **switches)
    assert answer(streams_only, TWO_CALLS).right
    assert answer(streams_only, TWO_CALLS, stream=True) == reply


@pytest.mark.parametrize("name", ["math.add", "math_add"])
def test_a_call_names_the_tool_as_it_was_offered(name):
    reply = answer(model(skill=1), TWO_CALLS, tools=[tool(name)])
    assert {call.name for call in reply.calls} == {name}


@pytest.mark.parametrize(
    ("switches", "fields", "status", "words"),
    [
        ({"context_limit": 100}, {}, 400, "longer than the model's context length (100 tokens)"),
        ({"context_limit": 999}, {"max_tokens": 900}, 400, "maximum context length of 999"),
        ({"max_output_tokens": 64}, {"max_tokens": 65}, 400, "at most 64 completion tokens"),
        ({"refuse": ("temperature",)}, {"temperature": 0}, 400, "'temperature'"),
        ({"refuse": ("tools",)}, {"tools": [tool("t")]}, 400, '"auto" tool choice requires'),
        ({"highest_effort": "high"}, {"reasoning_effort": "max"}, 400, "not supported"),
        ({"served_model": "other"}, {}, 404, "does not exist"),
    ],
)
def test_refusals(switches, fields, status, words):
    with pytest.raises(Refusal) as refusal:
        answer(model(**switches), FACTS[0], **fields)
    assert refusal.value.status == status
    assert words in str(refusal.value)


def test_a_refused_field_may_be_sent_as_false():
    assert answer(model(skill=1, refuse=("stream",)), FACTS[0], stream=False).right


class Dialogue(Kind):
    """A task's `expected` is its second question."""

    name = "dialogue"

    def load(self, spec):
        raise NotImplementedError

    async def attempt(self, task, chat):
        raise NotImplementedError

    def rehearse(self, task, messages, *, correct):
        if len(messages) > 1 and messages[-1]["content"] != task.expected:
            return None
        return Rehearsal(json.dumps([task.id, correct]))


def test_tasks_that_open_alike_are_told_apart_by_tools_then_by_later_turns():
    tasks = [
        Task("first", user("Hello"), [tool("a")], "Then one"),
        Task("second", user("Hello"), [tool("a")], "Then two"),
        Task("third", user("Hello"), [tool("b.c")], "Then three"),
    ]
    lookup = TaskLookup([loaded("talk", Dialogue(), tasks)])
    simulated = SimulatedModel(lookup, Deployment(skill=0.5, skill_spread=0), "a")

    def said(messages, name, repeat=1):
        request = read_request({"messages": messages, "tools": [tool(name)]})
        return json.loads(simulated.answer(request, str(repeat)).content)

    assert said(user("Hello"), "b_c")[0] == "third"
    later = [*user("Hello"), {"role": "assistant", "content": None}, *user("Then two")]
    turns = [(said(user("Hello"), "a", n), said(later, "a", n)) for n in range(20)]
    assert {(one[0], two[0]) for one, two in turns} == {("first", "second")}
    assert Counter((one[1], two[1]) for one, two in turns).keys() == {(True, True), (False, False)}


def test_an_unknown_prompt_gets_a_call_and_then_a_word():
    task = Task("unknown", user("Use the tool."), [tool("t")])
    (call,) = answer(model(), task).calls
    assert (call.name, json.loads(call.arguments)) == ("t", {"n": 1, "code": "text"})
    after = answer(model(), task, messages=[*task.messages, {"role": "tool", "content": "1"}])
    assert after.content
    assert not after.calls


@pytest.mark.parametrize(
    ("response", "correct"),
    [
        ("Answer: 4.2", True),
        ("4.2", True),
        ("Explanation: 7.\nAnswer: 4.2.\nConfidence: 90%", True),
        ("Answer: not 4.2", False),
        ("Answer: 4.25", False),
        ("Answer: 4x2", False),
    ],
)
def test_the_judge_wants_the_key_itself(response, correct):
    assert judges_correct(JudgeQuestion("rules", "question", "4.2", response)) == correct
