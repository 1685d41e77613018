import json

import pytest

from pytest_eai.diagnosis.evidence import read_evidence
from pytest_eai.records.reply import Exchange, Failure, Reply, ToolCall, Usage
from pytest_eai.records.task import Task

PROPERTIES = {
    "n": {"type": "integer"},
    "x": {"type": "number"},
    "zip": {"type": ["string", "null"]},
    "ids": {"type": "array", "items": {"type": "integer"}},
    "anything": True,
    "maybe": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "child": {"$ref": "#"},
    "circle": {"$ref": "#/properties/circle"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
TASK = Task("t", [{"role": "user", "content": "Go."}], TOOLS)
PROSE = " ".join(f"Step {n} gives {n * n}." for n in range(200))


def evidence(*replies, **request):
    return read_evidence(
        TASK, [Exchange({"messages": TASK.messages, **request}, r) for r in replies]
    )


def calling(*arguments, call_id="a"):
    texts = [a if isinstance(a, str) else json.dumps(a) for a in arguments]
    return Reply(tool_calls=tuple(ToolCall(call_id, "f", text) for text in texts))


@pytest.mark.parametrize(
    ("reply", "signs"),
    [
        pytest.param(Reply(PROSE), (), id="clean"),
        pytest.param(
            calling({"n": 5, "x": 2, "zip": None, "ids": [1], "anything": 1}), (), id="typed"
        ),
        pytest.param(Reply(reasoning="Hm", cut=True), ("cut",), id="cut"),
        pytest.param(Reply("<tool_call>", markup="<tool_call>"), ("markup",), id="markup"),
        pytest.param(calling('{"n": 5'), ("malformed-arguments",), id="malformed"),
        pytest.param(calling({"n": "5"}), ("changed-types",), id="type-string"),
        pytest.param(calling({"n": True}), ("changed-types",), id="type-boolean"),
        pytest.param(calling({"zip": 7890}), ("changed-types",), id="type-number"),
        pytest.param(calling({"ids": "[]"}), ("changed-types",), id="type-list"),
        pytest.param(calling({"ids": ["1"]}), ("changed-types",), id="type-item"),
        pytest.param(calling({"maybe": 5, "child": {"n": 5}, "circle": 5}), (), id="composed"),
        pytest.param(calling({"maybe": "5"}), ("changed-types",), id="type-any-of"),
        pytest.param(calling({"child": '{"n": 5}'}), ("changed-types",), id="type-ref"),
        pytest.param(calling({"n": 1}, {}), ("lost-arguments",), id="lost-arguments"),
        pytest.param(Reply(" ", reasoning="It is 9."), ("empty",), id="empty"),
        pytest.param(Reply(PROSE + "Let me check. " * 40), ("repetition",), id="loop-to-the-end"),
        pytest.param(
            Reply("9", "But wait. " * 900 + PROSE), ("repetition",), id="loop-broken-out-of"
        ),
        pytest.param(Reply("a", finish_reason="repetition"), ("repetition",), id="loop-finish"),
        pytest.param(Reply(PROSE + "-" * 120), (), id="loop-a-ruled-line-is-none"),
    ],
)
def test_signs(reply, signs):
    assert evidence(reply).signs == signs


def test_a_whole_reply_is_a_sign_only_if_a_stream_was_asked_for():
    assert evidence(Reply("9"), stream=True).signs == ("unstreamed",)
    assert evidence(Reply("9", streamed=True), stream=True).signs == ()


def test_counts_add_up_over_requests_and_stay_unknown_if_one_is():
    first, second = Reply("a", usage=Usage(10, 5)), Reply("b", usage=Usage(20, 7), cut=True)
    both = evidence(first, second)
    assert (both.prompt_tokens, both.input_tokens, both.output_tokens, both.cut_at) == (
        10,
        30,
        12,
        7,
    )
    assert evidence(first, Reply("b")).output_tokens is None
    assert evidence(Reply("a", usage=Usage(0, 0))).prompt_tokens is None


@pytest.mark.parametrize("usage", [Usage(10, 600, 597), Usage(10, 3, 597)])
def test_output_tokens_include_reasoning_however_it_is_counted(usage):
    found = evidence(Reply("a", usage=usage, cut=True))
    assert (found.output_tokens, found.cut_at) == (600, 600)


def test_an_empty_thinking_block_is_no_reasoning():
    assert evidence(Reply("9", reasoning="\n\n")).reasoning_chars == 0


def test_a_failed_request_shows_nothing():
    failed = Exchange({}, None, Failure("errored", "stall", "It stalled"))
    assert read_evidence(TASK, [failed]).signs == ()


def test_only_long_replies_have_a_digest_and_new_ids_do_not_change_it():
    def digest(reply):
        return evidence(reply).long_reply_digest

    assert digest(Reply("x" * 1000)) is None
    assert digest(Reply("9", PROSE)) != digest(Reply("9", PROSE + "\ud800"))
    assert (
        digest(calling({"zip": PROSE})) == digest(calling({"zip": PROSE}, call_id="b")) is not None
    )


@pytest.mark.parametrize(("properties", "signs"), [(PROPERTIES, ("lost-arguments",)), ({}, ())])
def test_arguments_can_be_lost_although_none_is_required(properties, signs):
    tool = {"function": {"name": "f", "parameters": {"properties": properties}}}
    task = Task("t", TASK.messages, [tool])
    assert read_evidence(task, [Exchange({}, calling({"n": 1}, {}))]).signs == signs


@pytest.mark.parametrize(
    ("content", "asked", "stray"),
    [
        ("Zürich costs 5 € and π.", "", ""),
        ("The\u0120answer", "", "undecoded"),
        ("Z\ufffdrich", "", "broken-characters"),
        ("x = 极 + 1", "", "stray-script"),
        ("北京", "Where is 上海?", ""),
        ("42<|eot_id|>", "", "special-token"),
        ("It is <|eot_id|>", "Is it <|eot_id|>?", ""),
        ("42\nUser: and now?", "", "second-turn"),
    ],
)
def test_stray_text_is_what_the_prompt_does_not_hold(content, asked, stray):
    assert evidence(Reply(content), messages=[{"role": "user", "content": asked}]).stray == stray


def test_a_replica_is_what_all_the_replies_share():
    replies = (Reply("a", fingerprint="fp", replica={"x-pod": pod}) for pod in "12")
    assert evidence(*replies).replica == "system_fingerprint fp"
