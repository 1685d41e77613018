"""Faults that need what agents and their libraries send, or a batch of a certain kind."""

import itertools
import json
import re

import pytest

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import when
from benchmarks.incidents.scanning import scan
from benchmarks.incidents.sound import sound
from benchmarks.incidents.trials import MODEL, parts_named
from tests.stages.scan.test_mechanisms import CALLS, DRAWN, EQUIVALENT, TEXT, ids_in, only_note

pytestmark = pytest.mark.slow


def loses_dunder_keys(text):
    return json.dumps({k: v for k, v in json.loads(text).items() if not k.startswith("__")})


def has_a_cut_call(x):
    return any(each["function"]["arguments"].count('"') % 2 for each in x.past_calls)


def frees_maps(x):
    for schema in (x.schema or {}).get("properties", {}).values():
        if "propertyNames" in schema:
            schema.pop("additionalProperties", None)


def large_calls_are_cut(x):
    for call in x.reply.calls:
        call.arguments = call.arguments[:12_000]


@pytest.mark.parametrize(
    ("fault", "probes", "words", "part"),
    [
        (
            when(lambda x: x.sent.get("tool_choice", "") is None, p.unparsed("content")),
            [EQUIVALENT],
            "with tool_choice set to null",
            "parser",
        ),
        (
            when(has_a_cut_call, p.refuses("No.")),
            [EQUIVALENT],
            "after a call whose arguments were cut short",
            "template",
        ),
        (p.drops("seed"), [EQUIVALENT], "hidden-sampling/seed", "sampler"),
        (p.drops("frequency_penalty"), [EQUIVALENT], "unapplied/frequency_penalty]", "sampler"),
        (p.rewrites_arguments(loses_dunder_keys), [DRAWN], '"__proto__"', "parser"),
        (frees_maps, [DRAWN], "in-a-map", "grammar"),
        (
            p.rewrites_content(lambda text: re.sub(r"sk-\w+", "[hidden]", text)),
            [DRAWN],
            "garbled-output/changed/credentials",
            "gateway",
        ),
        (large_calls_are_cut, ["long prompts"], "a whole file", "parser"),
    ],
    ids=["null", "cut call", "seed", "penalty", "name", "composed", "secret", "large call"],
)
def test_it_is_traced_to_its_part_beside_a_reference(fault, probes, words, part):
    text = only_note(fault, *probes, reference=sound)
    assert words in text
    assert part in parts_named(text)


@pytest.mark.parametrize(
    ("reference", "hosted"), [(None, False), (p.drops("seed", "logit_bias"), False), (sound, True)]
)
def test_an_unread_setting_fails_only_a_deploy_whose_reference_reads_it(reference, hosted):
    fault = p.drops("seed", "logit_bias")
    summary = scan(fault, MODEL, 0, reference, probes=[EQUIVALENT], hosted=hosted).summary
    assert summary.gate == "pass"


def test_streaming_that_is_refused_fails_though_the_run_falls_back_to_whole_replies():
    fault = when(p.streamed, p.refuses("stream is not supported."))
    summary = scan(fault, MODEL, 0, sound, probes=[EQUIVALENT]).summary
    assert summary.gate == "fail"
    assert "with stream set" in summary.notes[0].text
    assert scan(fault, MODEL, 0, probes=[EQUIVALENT]).summary.gate == "pass"
    assert scan(fault, MODEL, 0, sound, probes=[EQUIVALENT], stream=False).summary.gate == "pass"


def test_a_replica_that_has_no_model_fails_the_scan_and_does_not_end_it():
    asked = itertools.count(1)
    fault = when(lambda x: "exactly" in x.prompt and next(asked) % 3 == 0, p.refuses("No", 404))
    text = only_note(fault, CALLS, TEXT)
    assert ids_in(text)[0].startswith("errors/passing-refusals")
    assert "replica" in parts_named(text)


def test_a_model_that_is_taken_away_is_not_measured():
    fault = when(lambda x: len(x.earlier) > 12, p.refuses("The model does not exist.", 404))
    summary = scan(fault, MODEL, 0, probes=[CALLS, TEXT]).summary
    assert summary.gate == "undecided"


def test_a_crash_on_a_plain_request_fails_and_a_cache_cannot_make_the_server_look_dead():
    def is_hit(x):
        is_look = "17 times 23" in x.prompt and not x.functions and x.output_limit < 1000
        return "parcel" in x.prompt or (is_look and x.memory.setdefault(x.prompt, x) is not x)

    text = only_note(when(is_hit, p.refuses("Internal error", 500)), "typed call, streamed")
    assert ids_in(text)[0].startswith("errors/server-error")


def test_a_fault_that_needs_a_batch_of_one_is_confirmed_one_request_at_a_time():
    fault = when(p.unless(p.in_flight(2)), p.rewrites_content(lambda t: t[:400] + t[410:]))
    text = only_note(fault, "load")
    assert "It goes away when requests are sent together" in text
    assert parts_named(text) == {"kernels", "sampler"}


def test_an_intermittent_fault_is_put_down_to_the_group_of_features_that_it_needs():
    fault = when(p.both(p.forced, p.rate(0.3)), p.rewrites_arguments(lambda _: "{}"))
    text = only_note(fault, CALLS, reference=sound)
    assert "It goes away without a constraint" in text
    assert "grammar" in parts_named(text)


def test_json_that_is_spoilt_only_in_streams_is_not_put_down_to_the_grammar():
    fault = when(p.both(p.streamed, p.has_schema), p.rewrites_content(lambda text: f"so {text}"))
    assert parts_named(only_note(fault, "response format")) == {"parser", "gateway"}


@pytest.mark.parametrize(("thought", "gate"), [("的 стор 한", "fail"), ("的 我们", "pass")])
def test_reasoning_may_drift_into_one_other_script_but_not_into_three(thought, gate):
    fault = when(p.thinking, lambda x: setattr(x.reply, "reasoning", x.reply.reasoning + thought))
    assert scan(fault, MODEL, 0, probes=["load"]).summary.gate == gate


def test_reasoning_that_is_repeated_in_the_answer_is_found_though_our_client_takes_it_off():
    def repeats(x):
        x.reply.content = f"<think>{x.reply.reasoning}</think>{x.reply.content}"

    text = only_note(when(p.thinking, repeats), "reply format", reference=sound)
    assert ids_in(text)[0].startswith("token-leak/thought-again")


def test_a_passing_error_on_one_long_prompt_does_not_excuse_the_longer_ones():
    def is_the_first_long_one(x):
        return x.length > 1500 and x.memory.setdefault("first", x.prompt) == x.prompt

    fault = when(is_the_first_long_one, p.refuses("Busy.", 503))
    assert scan(fault, MODEL, 0, probes=["recall"]).summary.gate == "undecided"


def test_many_refused_options_do_not_hide_a_refused_long_prompt():
    options = {"seed", "logit_bias", "frequency_penalty", "repetition_penalty", "n", "store"}
    options |= {"thinking_token_budget", "continue_final_message", "min_tokens"}
    fault = when(lambda x: options & x.body.keys() or x.length > 6000, p.refuses("No."))
    assert scan(fault, MODEL, 0, probes=[EQUIVALENT, "recall"]).summary.gate == "fail"


def test_an_account_that_may_not_stream_is_not_taken_for_a_bad_key():
    fault = when(p.streamed, p.refuses("You must be verified to stream this model.", 403))
    assert scan(fault, MODEL, 0, probes=[EQUIVALENT]).summary.gate == "pass"


def test_a_loop_that_the_scan_asks_for_is_no_fault():
    summary = scan(sound, MODEL, 0, p.drops("logit_bias"), probes=[EQUIVALENT]).summary
    assert (summary.gate, summary.notes) == ("pass", ())


def test_a_reference_that_takes_no_effort_does_not_make_one_due():
    fault = when(lambda x: x.body.get("reasoning_effort") == "medium", p.refuses("No."))
    takes_none = when(lambda x: "reasoning_effort" in x.body, p.refuses("No reasoning_effort."))
    findings = scan(fault, MODEL, 0, takes_none, probes=[CALLS]).summary.probes[0].findings
    assert [each.status for each in findings if each.code == "errors"] == ["skipped"]


def test_a_cache_that_spoils_the_stream_of_a_whole_reply_is_found():
    def is_hit(x):
        return not p.streamed(x.memory.setdefault(x.prompt, x)) and p.streamed(x)

    text = only_note(when(is_hit, p.babbles), EQUIVALENT, reference=sound)
    assert "after the same request in the other mode" in text


@pytest.mark.parametrize("seed", range(6))
def test_a_random_fault_is_not_put_down_to_a_batch_of_one(seed):
    fault = when(p.rate(0.55), p.rewrites_content(str.upper))
    notes = scan(fault, MODEL, seed, probes=[TEXT]).summary.notes
    assert notes
    assert not any("sent together" in note.text for note in notes)
