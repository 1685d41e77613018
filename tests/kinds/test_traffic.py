import json
import weakref

import pytest

from pytest_eai.config.data_file import Record, sampled
from pytest_eai.config.suites import read_suite
from pytest_eai.kinds.loading import load_evals
from pytest_eai.kinds.traffic import DEFAULT_SAMPLE, Traffic, gist_of
from pytest_eai.records.agreement import agrees, depth_of, likeness
from pytest_eai.records.errors import UsageError
from pytest_eai.records.reply import Reply
from pytest_eai.records.task import Task
from tests.kinds.scripted import MESSAGES, calling

PARAMETERS = {
    "type": "object",
    "properties": {"n": {"type": "integer"}, "unit": {"default": "C"}, "queries": {}},
    "required": ["n"],
}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": PARAMETERS}}]
FORMAT = {"type": "json_schema", "json_schema": {"name": "x", "schema": PARAMETERS}}
OWN = {"response_format": FORMAT, "tool_choice": "required", "stop": ["[END]"]}
BODY = {"model": "theirs", "messages": MESSAGES, "tools": TOOLS, "temperature": 2, **OWN}
WITH_TOOLS = Task("t", MESSAGES, TOOLS, {})
WITH_SCHEMA = Task("t", MESSAGES, [], {"response_format": FORMAT})
ONE, TWO = ("f", {"n": 1}), ("f", {"n": 2})


@pytest.fixture
def load(tmp_path):
    def load(*lines, name="log.jsonl", **entry):
        path = tmp_path / name
        is_array = name.endswith(".json")
        path.write_text(json.dumps(lines) if is_array else "\n".join(map(json.dumps, lines)))
        if entry:
            path = tmp_path / "suite.yaml"
            path.write_text(json.dumps({"evals": [{"name": "t", "file": name, **entry}]}))
        (loaded,) = load_evals(read_suite(str(path)), {"traffic": Traffic()})
        return loaded

    return load


def litellm(**changes):
    parameters = {"tools": TOOLS, **OWN}
    entry = {"call_type": "acompletion", "messages": MESSAGES, "model_parameters": parameters}
    return {"id": "chatcmpl-1", "response": {"choices": []}, **entry, **changes}


@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
@pytest.mark.parametrize(
    ("line", "task_id"),
    [
        (BODY, "request-1"),
        (
            {"custom_id": "a/7", "method": "POST", "url": "/v1/chat/completions", "body": BODY},
            "a/7",
        ),
        (litellm(), "request-1"),
        ({"standard_logging_object": litellm()}, "request-1"),
        ({"call_type": "acompletion", "messages": {}, "proxy_server_request": BODY}, "request-1"),
        ({"messages": "{}", "proxy_server_request": json.dumps(BODY)}, "request-1"),
    ],
)
def test_every_kind_of_log_gives_the_request_with_its_own_settings(load, line, task_id, name):
    assert load(line, name=name).tasks == (Task(task_id, MESSAGES, TOOLS, OWN, "tools"),)


def test_litellms_records_of_other_calls_are_passed_over(load):
    tasks = load(litellm(call_type="aembedding", messages="text"), litellm()).tasks
    assert [task.id for task in tasks] == ["request-2"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ({"level": "info"}, "this is no chat request"),
        ({"custom_id": "e", "body": {"input": "text"}}, "this is no chat request"),
        ("text", "this is not an object"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role: this key is missing"),
        ({**BODY, "tools": [{"type": "web_search"}]}, "tools[0].function: this key is missing"),
        (litellm(messages=[{"role": "user", "content": "redacted-by-litellm"}]), "LiteLLM hid"),
        ({"proxy_server_request": {}}, "this is no chat request: it has no list of `messages`. Li"),
    ],
)
def test_a_line_that_is_no_request_is_named_by_its_number(load, line, words):
    with pytest.raises(UsageError) as caught:
        load(BODY, BODY, line)
    assert f"log.jsonl, line 3: {words}" in str(caught.value)


def test_a_long_log_is_sampled_unless_ids_choose(load):
    lines = [{"messages": MESSAGES}] * (DEFAULT_SAMPLE + 50)
    assert len(load(*lines).tasks) == DEFAULT_SAMPLE
    chosen = load(*lines, repeats=3, ids=["request-9"], options={"sample": 1}).tasks
    assert [task.id for task in chosen] == ["request-9"]


def test_sampling_holds_no_more_than_the_sample():
    class Values(dict):
        __hash__ = object.__hash__

    alive, most = weakref.WeakSet(), 0

    def records():
        nonlocal most
        for number in range(2000):
            values = Values(number=number)
            alive.add(values)
            most = max(most, len(alive))
            yield Record(number, values, None)

    assert len(sampled(records(), 10, seed=1)) == 10
    assert most <= 12


def test_traffic_is_confidential_unless_it_may_be_quoted(load):
    assert load(BODY).info.confidential
    assert not load(BODY, repeats=3, options={"quote": True}).info.confidential


@pytest.mark.parametrize(
    ("task", "key", "reply", "expected"),
    [
        (WITH_TOOLS, calling(ONE, TWO), calling(TWO, ("f", '{"n": 1.0}'), content="On it."), True),
        (WITH_TOOLS, calling(ONE), calling(("f", {"unit": "C", "n": 1})), True),
        (WITH_TOOLS, calling(ONE), calling(TWO), False),
        (WITH_TOOLS, calling(ONE), calling(ONE, ONE), False),
        (WITH_TOOLS, calling(ONE), calling(("f", {"n": "1"})), False),
        (WITH_TOOLS, calling(ONE), calling(("f", {"n": True})), False),
        (WITH_TOOLS, calling(ONE), Reply("I will look."), False),
        (WITH_TOOLS, calling(("f", "{")), calling(("f", "{")), False),
        (WITH_TOOLS, Reply("Hello."), Reply("Oh, hello!"), True),
        (WITH_TOOLS, Reply("Hello."), Reply("Sorry, the service is busy."), False),
        (WITH_TOOLS, Reply("?!"), Reply("?!"), True),
        (WITH_TOOLS, Reply("\ud83d"), Reply("Fine."), False),
        (WITH_TOOLS, Reply("The answer is 5."), Reply("Answer: 5"), True),
        (WITH_TOOLS, Reply("Hello."), calling(ONE), False),
        (WITH_TOOLS, Reply("Hello."), Reply(" "), False),
        (WITH_TOOLS, Reply("Hello."), Reply("Good", cut=True), False),
        (WITH_TOOLS, Reply("Hello."), Reply("<tool_call>", markup="<tool_call>"), False),
        (WITH_TOOLS, Reply(""), Reply(""), False),
        (WITH_TOOLS, Reply("So.\nAnswer: 1,234"), Reply(r"\boxed{1234}"), True),
        (WITH_TOOLS, Reply("Answer: 1234"), Reply("Answer: 1235"), False),
        (WITH_SCHEMA, Reply('{"n": 1, "unit": "C"}'), Reply('{ "n": 1 }'), True),
        (WITH_SCHEMA, Reply('{"n": 1}'), Reply('{"n": 2}'), False),
        (WITH_SCHEMA, Reply('{"n": 1}'), Reply('```json\n{"n": 1}\n```'), False),
        (WITH_SCHEMA, Reply('{"n": 1}'), Reply("[" * 100_000), False),
    ],
)
def test_what_agrees_with_a_reply_of_the_reference(task, key, reply, expected):
    assert agrees(gist_of(reply, task), [gist_of(key, task)] * 2) == expected


def test_either_key_reply_will_do():
    keys = [gist_of(calling(call), WITH_TOOLS) for call in (ONE, TWO)]
    assert all(agrees(key, keys) for key in keys)
    assert not agrees(gist_of(calling(("f", {"n": 3})), WITH_TOOLS), keys)


def test_words_are_no_key_where_the_reference_also_made_a_call():
    call, words = (gist_of(reply, WITH_TOOLS) for reply in (calling(ONE), Reply("Hello.")))
    assert (agrees(call, [words, call]), agrees(words, [words, call])) == (True, False)


def test_wording_counts_only_where_the_reference_keeps_to_its_own():
    def search(*queries, n=1):
        return gist_of(calling(("f", {"n": n, "queries": queries})), WITH_TOOLS)

    steady, varying = [search("red mugs")] * 2, [search("red mugs"), search("a mug", "in red")]
    assert (depth_of(steady), depth_of(varying)) == ("values", "unworded")
    assert not agrees(search("mugs in red"), steady)
    assert agrees(search("mugs in red"), varying)
    assert not agrees(search("mugs in red", n=2), varying)
    assert not agrees(gist_of(Reply("I would search."), WITH_TOOLS), varying)


@pytest.mark.parametrize(
    ("first", "second", "third", "other"),
    [
        (
            "To reset your password, open Settings, choose Security and follow the emailed link.",
            "Go to Settings, then Security. We will email you a link for resetting the password.",
            "You can get a password reset link by email, under Security in your Settings.",
            "I'm sorry, but I can't help with that request. Is there anything else you need?",
        ),
        (
            "请打开设置，选择安全，然后点击邮件里的链接重置密码。",  # noqa: RUF001
            "重置密码的方法：进入设置里的安全页面，我们会发送邮件链接。",  # noqa: RUF001
            "您可以在设置的安全页面重置密码，链接会通过邮件发送。",  # noqa: RUF001
            "抱歉，服务繁忙，请稍后再试。",  # noqa: RUF001
        ),
    ],
    ids=["English", "Chinese"],
)
@pytest.mark.parametrize(
    ("task", "wrapped"),
    [
        (WITH_TOOLS, Reply),
        (WITH_TOOLS, lambda text: calling(("f", {"n": 1, "message": text}))),
        (WITH_SCHEMA, lambda text: Reply(json.dumps({"n": 1, "message": text}))),
    ],
    ids=["words", "call", "json"],
)
def test_free_text_agrees_if_it_is_on_the_subject(first, second, third, other, task, wrapped):
    *keys, reworded, refusal = (gist_of(wrapped(t), task) for t in (first, second, third, other))
    assert (agrees(reworded, keys), agrees(refusal, keys)) == (True, False)


def test_a_sketch_is_small_and_estimates_the_words_in_common():
    def sketch(numbers, task=WITH_TOOLS):
        return gist_of(Reply(" ".join(f"{n:05}" for n in numbers)), task).sketch

    assert len(sketch(range(2000))) < 400
    assert likeness(sketch(range(2000)), sketch(range(1000, 3000))) == pytest.approx(1 / 3, abs=0.1)
    other = Task("t", [{"role": "user", "content": "Another."}], TOOLS, {})
    assert likeness(sketch(range(2000)), sketch(range(2000), other)) == 0


def test_a_digest_cannot_be_matched_without_the_request():
    other = Task("t", [{"role": "user", "content": "Another."}], TOOLS, {})
    assert gist_of(Reply("Answer: 5"), other) != gist_of(Reply("Answer: 5"), WITH_TOOLS)


def test_calls_are_checked_against_their_schema():
    gist = gist_of(calling(ONE, ("f", {"n": "1"}), ("f", {}), ("g", {}), ("f", "{")), WITH_TOOLS)
    assert (gist.fitting_calls, gist.checked_calls) == (1, 5)


@pytest.mark.parametrize(
    ("member", "value", "fitting"),
    [
        ({"prefixItems": [{"type": "integer"}], "items": False}, [1], 1),
        ({"prefixItems": [{"type": "integer"}], "items": False}, [1, 2], 0),
        ({"prefixItems": [{"type": "integer"}]}, ["1"], 0),
        ({"items": [{"type": "integer"}]}, ["1"], 0),
        ({"pattern": "^(a+)+$"}, "a" * 60 + "!", 1),  # checking it would take years
    ],
)
def test_a_schema_is_read_as_the_audit_reads_it(member, value, fitting):
    schema = {"properties": {"n": member}}
    task = Task("t", MESSAGES, [{"function": {"name": "f", "parameters": schema}}], {})
    gist = gist_of(calling(("f", {"n": value})), task)
    assert (gist.fitting_calls, gist.checked_calls) == (fitting, 1)


@pytest.mark.parametrize("schema", [{"type": "dict"}, {"$ref": "other.json"}])
def test_a_schema_that_cannot_be_applied_is_not_held_against_a_call(schema):
    task = Task("t", MESSAGES, [{"function": {"name": "f", "parameters": schema}}], {})
    assert gist_of(calling(ONE), task).checked_calls == 0
