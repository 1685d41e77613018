"""Requests that a server fails on: also those that a retry gets through, and what fails there."""

import itertools

import pytest

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import when
from benchmarks.incidents.scanning import scan
from benchmarks.incidents.sound import sound
from benchmarks.incidents.trials import MODEL, parts_named
from tests.stages.scan.test_mechanisms import CALLS, DRAWN, EQUIVALENT, TEXT, ids_in, only_note

pytestmark = pytest.mark.slow

crashes = p.refuses("Internal server error", 500)


def every(nth, trigger=bool):
    asked = itertools.count(1)
    return lambda x: trigger(x) and next(asked) % nth == 0


def is_dictated(x):
    return "exactly" in x.prompt


def test_errors_that_a_retry_hides_fail_though_they_hit_only_one_kind_of_request():
    text = only_note(when(every(3, p.named_choice), crashes), CALLS)
    assert ids_in(text)[0].startswith("errors/passing-errors")
    assert "(HTTP 500) (Internal server error), on requests that it can also answer" in text
    assert "grammar" in parts_named(text)


def test_refusals_that_a_retry_hides_fail_though_they_hit_only_one_kind_of_request():
    text = only_note(when(every(2, p.named_choice), p.refuses("No.")), "tool choice", TEXT)
    assert ids_in(text)[0].startswith("errors/passing-refusals")


def test_errors_are_traced_to_some_replicas_only_if_their_headers_name_them():
    # Each error lacks the model's name, which every reply has.
    fails_to_parse = when(p.both(p.calls, p.rate(0.4)), p.refuses("error parsing tool call", 500))
    text = only_note(fails_to_parse, CALLS)
    assert "This points to the tool-call parser" in text
    assert "spares others" not in text


def test_errors_that_hit_any_request_point_to_a_replica():
    assert "replica" in parts_named(only_note(when(every(5, is_dictated), crashes), CALLS, TEXT))


def test_timeouts_of_a_gateway_that_a_retry_hides_fail():
    times_out = when(every(5, is_dictated), p.refuses("Gateway Timeout", 504))
    assert "HTTP 504" in only_note(times_out, CALLS, TEXT)


def test_errors_in_one_request_of_twenty_fail():
    assert "passing-errors" in only_note(when(every(20), crashes), CALLS, TEXT, DRAWN, "load")


def test_errors_that_a_retry_hides_fail_though_only_long_prompts_meet_them():
    def is_new_and_long(x):
        return x.length > 4000 and x.memory.setdefault(x.prompt, x) is x

    text = only_note(when(is_new_and_long, crashes), "long prompts")
    assert ids_in(text)[0].startswith("errors/passing-errors")
    assert parts_named(text) == {"kernels", "cache"}


def test_a_replica_that_lacks_the_model_is_found_though_it_gets_the_first_request():
    asked = itertools.count()
    lacks_it = when(lambda _: next(asked) % 3 == 0, p.refuses("The model does not exist.", 404))
    assert "replica" in parts_named(only_note(lacks_it, CALLS, TEXT))


def test_a_refusal_that_does_not_last_is_not_put_down_to_its_request():
    def is_early(x):
        return p.has_tools(x) and "BEGIN" in x.prompt and len(x.earlier) < 60

    text = only_note(when(is_early, p.refuses("No.")), TEXT, CALLS, reference=sound)
    assert "The same request was accepted later." in text
    assert parts_named(text) == {"replica", "gateway"}
    assert "only" not in text


def test_a_fresh_prefix_does_not_give_a_tool_the_description_that_it_lacks():
    def lacks_one(x):
        return any("description" not in each for each in x.functions)

    fault = when(lacks_one, p.refuses("Failed to parse tools: no description", 500))
    assert parts_named(only_note(fault, EQUIVALENT, reference=sound)) == {"template", "gateway"}


@pytest.mark.parametrize(
    ("nth", "error"),
    [(50, crashes), (4, p.refuses("Busy.", 503)), (4, p.refuses("The model is overloaded.", 500))],
    ids=["seldom", "busy", "overloaded"],
)
def test_a_stray_error_or_a_busy_server_leaves_no_mark(nth, error):
    summary = scan(when(every(nth, is_dictated), error), MODEL, 0, probes=[CALLS, TEXT]).summary
    assert (summary.gate, summary.notes) == ("pass", ())


def test_requests_that_fail_on_every_retry_and_pass_later_fail():
    def is_one_of_two(x):
        doomed = x.memory.setdefault("doomed", [])
        if "BEGIN" in x.prompt and len(x.earlier) > 6 and len(doomed) < 2:
            doomed += {x.prompt} - {*doomed}
        return x.prompt in doomed

    text = only_note(when(is_one_of_two, crashes), TEXT)
    assert ids_in(text) == ["errors/passing-errors/in-few-replies"]


def test_one_restart_that_cuts_all_streams_in_flight_leaves_no_mark():
    streams = itertools.count()

    def is_cut(x):
        return is_dictated(x) and p.streamed(x) and 5 <= next(streams) < 21

    fault = when(is_cut, lambda x: setattr(x, "reframe", lambda chunks: chunks[:2]))
    summary = scan(fault, MODEL, 0, probes=[CALLS, TEXT]).summary
    assert (summary.gate, summary.notes) == ("pass", ())


def test_two_stray_errors_do_not_fail_an_endpoint_that_is_given_no_retries():
    asked = itertools.count()
    fault = when(lambda x: is_dictated(x) and next(asked) in (9, 50), crashes)
    assert scan(fault, MODEL, 0, probes=[CALLS, TEXT], retries=0).summary.gate == "pass"


@pytest.mark.parametrize(
    ("trigger", "probe"),
    [
        (lambda: every(2, lambda x: "draft-07" in str(x.functions)), EQUIVALENT),
        (lambda: lambda x: "eot_id" in x.prompt, DRAWN),
    ],
    ids=["now and then", "on a text that holds markers"],
)
def test_a_crash_on_rare_input_fails_only_beside_a_reference(trigger, probe):
    summary = scan(when(trigger(), crashes), MODEL, 0, probes=[probe]).summary
    assert (summary.gate, [note.status for note in summary.notes]) == ("pass", ["warned"])
    assert "HTTP 500" in only_note(when(trigger(), crashes), probe, reference=sound)


def test_the_reference_is_spared_a_request_whose_crash_a_retry_hid():
    def crashes_once(x):
        if "BEGIN" in x.prompt and x.memory.setdefault(x.prompt, x) is x:
            crashes(x)
        x.reply.content = x.reply.content.upper()

    alone, beside = [], []
    scan(sound, MODEL, 0, alone.append, probes=[TEXT])
    assert scan(crashes_once, MODEL, 0, beside.append, probes=[TEXT]).summary.gate == "fail"
    assert len(beside) == len(alone)


def test_one_refusal_of_a_request_with_an_odd_past_call_does_not_stand():
    once = itertools.count()
    fault = when(lambda x: "'null'" in str(x.past_calls) and not next(once), p.refuses("No."))
    summary = scan(fault, MODEL, 0, sound, probes=[EQUIVALENT]).summary
    assert (summary.gate, summary.notes) == ("pass", ())


def writes_a_quote(x):
    return any("it's" in call.arguments for call in x.reply.calls)


def offers_an_enum(x):
    return "Read-Only" in str(x.functions)


def test_a_crash_on_everyday_text_fails_with_no_reference_and_points_to_the_parser():
    text = only_note(when(writes_a_quote, crashes), CALLS)
    assert "It goes away if the reply is cut to a few tokens" in text
    assert parts_named(text) == {"parser", "gateway"}


@pytest.mark.parametrize(
    ("words", "part"),
    [("Internal server error", "template"), ("Failed to compile the grammar", "grammar")],
)
def test_a_crash_before_the_model_writes_is_not_put_down_to_the_parser(words, part):
    text = only_note(when(offers_an_enum, p.refuses(words, 500)), CALLS, reference=sound)
    assert "It stays if the reply is cut to a few tokens" in text
    assert parts_named(text) == {part, "gateway"}


def test_a_window_that_is_too_small_only_under_load_is_not_put_down_to_its_setting():
    is_crowded = p.both(p.longer_than(3000), p.in_flight(2))
    fault = when(is_crowded, p.refuses("Context size has been exceeded.", 500))
    text = only_note(fault, "recall", "output limit")
    assert "It happens under load" in text
    assert "Raise the context length" not in text


@pytest.mark.parametrize(
    ("trigger", "words"),
    [
        (lambda x: "draft-07" in str(x.functions), "Invalid parameters schema"),
        (lambda x: "'null'" in str(x.past_calls), "'None' has no attribute 'items'"),
    ],
    ids=["a tool", "a past call"],
)
def test_a_refusal_of_what_the_scan_made_odd_is_a_refusal_like_any_other(trigger, words):
    fault = when(trigger, p.refuses(words))
    assert scan(fault, MODEL, 0, probes=[EQUIVALENT]).summary.gate == "pass"
    assert ids_in(only_note(fault, EQUIVALENT, reference=sound))[0].startswith("errors/refused")
