"""The general mechanisms, each on faults that no probe was written for. The scans are narrowed."""

import itertools
import json
import re
import unicodedata
from dataclasses import replace

import pytest

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import schemas_in, when
from benchmarks.incidents.faults.prompts import pairs_by_position
from benchmarks.incidents.faults.state import replicas
from benchmarks.incidents.scanning import scan
from benchmarks.incidents.slips import slipping
from benchmarks.incidents.sound import all_of, sound
from benchmarks.incidents.trials import MODEL, parts_named
from pytest_eai.kinds.schemas import violation
from pytest_eai.records.probes import ProbeFinding
from pytest_eai.stages.scan import live_reference, values
from pytest_eai.stages.scan.plan import plan_for
from pytest_eai.stages.scan.verdict import judge_scan
from tests.stages.scan.test_verdict import scanned

DRAWN, EQUIVALENT, CALLS, TEXT = (
    "drawn values",
    "equivalent requests",
    "dictated calls",
    "copied text",
)


def only_note(fault, *probes, reference=None, **settings):
    summary = scan(fault, MODEL, 0, reference, probes=probes, **settings).summary
    assert summary.gate == "fail", summary.notes
    assert len(summary.notes) == 1, summary.notes
    return summary.notes[0].text


def ids_in(text):
    return text[:-1].rpartition("[")[2].split(", ")


def counting(seen):
    return lambda x: seen.append(x.sent)


# Inputs are drawn from their grammar.


def test_every_value_fits_its_schema_and_no_schema_points_elsewhere():
    given = [each for seed in (0, 1) for case in plan_for(seed).first for each in case.given]
    for each in given:
        assert not violation(each.value, {**each.schema, "$defs": values.DEFINITIONS}), each
    assert set(re.findall(r'"\$ref": "(.)', json.dumps([each.schema for each in given]))) == {"#"}
    text = "".join(each.value for each in given if isinstance(each.value, str))
    assert len({unicodedata.name(c, "").partition(" ")[0] for c in text if c.isalpha()}) > 30
    assert len(set(map(unicodedata.category, text))) > 25


def test_no_response_schema_has_an_escape_in_a_pattern_which_would_crash_ollama():
    seen = []
    scan(lambda x: seen.extend(s for s, _ in schemas_in(x.schema)), MODEL, 0, probes=[DRAWN])
    patterns = [each["pattern"] for each in seen if "pattern" in each]
    assert patterns
    assert "\\" not in "".join(patterns)


def test_a_seed_draws_the_same_requests_again_and_another_seed_others():
    def drawn(plan):
        return [case for case in plan.first if case.probe == DRAWN]

    assert drawn(plan_for.__wrapped__(0)) == drawn(plan_for(0)) != drawn(plan_for(1))


def drops_keyword(x):
    for schema in (x.schema or {}).get("properties", {}).values():
        schema.pop("minItems", None)


@pytest.mark.parametrize(
    ("fault", "reference", "found"),
    [
        (
            p.rewrites_strings(lambda s: False if s == "off" else s),
            None,
            "tool-arguments/retyped/everyday-words",
        ),
        (
            p.rewrites_content(lambda text: re.sub("[\u10a0-\u10ff]", "", text)),
            sound,
            "garbled-output/characters/letters-of-every-script",
        ),
        (
            p.rewrites_prompt(lambda text: text.replace("<", "&lt;"), "tool"),
            sound,
            "prompt-dropped/characters/html/in-a-tools-result",
        ),
        (
            drops_keyword,
            sound,
            "structured-output/off-schema/schema-with-a-count-of-items/with-a-response-schema",
        ),
    ],
    ids=["arguments", "content", "results", "constrained JSON"],
)
def test_a_drawn_value_shows_a_fault_in_each_channel(fault, reference, found):
    assert found in ids_in(only_note(fault, DRAWN, reference=reference))


def test_a_pack_is_shrunk_to_the_value_that_is_hit():
    fault = p.rewrites_strings(lambda s: False if s == "off" else s)
    (note,) = scan(fault, MODEL, 0, probes=[DRAWN]).summary.notes
    assert "field_" not in note.examples[0].curl


def test_a_model_that_cannot_copy_a_rare_script_is_no_fault():
    fault = p.rewrites_content(lambda text: re.sub("[\u10a0-\u10ff]", "\ufffd", text))
    assert scan(fault, MODEL, 0, probes=[DRAWN]).summary.gate == "pass"


def test_released_ids_accept_their_fault_on_drawn_values_too_and_no_other_fault():
    def gate(fault):
        accept = ("tool-arguments/retyped/digits-in-a-string",)
        return scan(fault, MODEL, 0, probes=[CALLS, DRAWN], accept=accept).summary.gate

    numbers = p.rewrites_strings(lambda s: int(s) if re.fullmatch(r"\+?[1-9]\d*", s) else s)
    assert gate(numbers) == "pass"
    assert gate(all_of(numbers, p.rewrites_strings(lambda s: None if s == "nil" else s))) == "fail"


# Equivalent requests.


def test_results_that_are_matched_to_calls_by_position_fail_beside_a_reference():
    text = only_note(pairs_by_position, EQUIVALENT, reference=sound)
    assert "with results in another order than their calls" in text
    assert "template" in parts_named(text)


@pytest.mark.parametrize(
    ("trigger", "ending"),
    [
        (lambda x: "n" in x.body, "with-n-set"),
        (lambda x: any("refusal" in m for m in x.messages), "with-null-fields-in-a-turn"),
        (lambda x: "old_lookup" in str(x.past_calls), "no-longer-on-offer"),
    ],
)
def test_a_rewrite_that_changes_the_answer_is_named(trigger, ending):
    text = only_note(when(trigger, p.unparsed("content")), EQUIVALENT)
    assert ending in ids_in(text)[0]


# Misses are retested against the reference.

empty_under_load = when(
    p.both(p.in_flight(16), p.calls, p.rate(0.11)), p.rewrites_arguments(lambda _: "{}")
)


@pytest.mark.slow
def test_calls_that_lose_their_arguments_now_and_then_under_load_fail():
    seen = []
    text = only_note(empty_under_load, CALLS, reference=counting(seen))
    assert re.search(r"At the reference it happened in 0 of \d+ tries", text)
    assert len(seen) < 100 + live_reference.MOST_TRIES


def test_the_same_rate_at_the_reference_passes():
    assert scan(empty_under_load, MODEL, 0, empty_under_load, probes=[CALLS]).summary.gate == "pass"


def test_one_clean_retry_does_not_clear_a_stop_string_that_ends_the_reasoning():
    turns = itertools.cycle([True, False])

    def is_met(x):
        return " the " in (x.body.get("stop") or ()) and next(turns)

    text = only_note(when(is_met, lambda x: p.says(x, "")), "stop", reference=sound)
    assert ids_in(text)[0].startswith("empty-answer/stop")


def test_the_reference_gets_no_more_than_its_cap(monkeypatch):
    monkeypatch.setattr(live_reference, "MOST_TRIES", 2)
    alone, beside = [], []
    scan(sound, MODEL, 0, counting(alone), probes=[TEXT])
    only_note(p.rewrites_content(str.upper), TEXT, reference=counting(beside))
    assert len(beside) - len(alone) == 2


def breaks_after(count):
    asked = itertools.count()
    return when(lambda _: next(asked) > count, lambda x: p.loops(x, "!"))


def test_an_endpoint_that_broke_down_is_said_to_have_and_the_reference_is_spared():
    alone, beside = [], []
    scan(sound, MODEL, 0, counting(alone), probes=[TEXT])
    text = only_note(breaks_after(12), TEXT, reference=counting(beside))
    assert "The first requests of the scan passed, and the same ones now fail" in text
    assert len(beside) == len(alone)


@pytest.mark.slow
def test_noise_that_shows_in_many_ways_is_counted_together():
    spoilers = itertools.cycle(
        (
            p.rewrites_content(lambda text: text[: len(text) // 2]),
            p.rewrites_content(lambda text: text[len(text) // 2 :]),
            p.rewrites_content(lambda text: text.replace("Note", "Vote")),
            p.rewrites_content(lambda text: text.replace(" ", "  ")),
            p.rewrites_content(lambda text: text + text),
            p.rewrites_content(lambda text: text.upper()),
        )
    )
    asked = itertools.count()
    fault = when(
        lambda x: "BEGIN" in x.prompt and next(asked) % 12 == 5, lambda x: next(spoilers)(x)
    )
    text = only_note(fault, TEXT, "load", reference=sound)
    assert text.startswith("Replies go wrong in several ways")
    assert re.search(r"At the reference it happened in 0 of \d+ tries", text)


# Measures are compared for each mix of features.


@pytest.mark.parametrize(
    ("fault", "probes", "found"),
    [
        (
            when(
                lambda x: x.functions and x.body.get("reasoning_effort") == "max",
                p.sets(reasoning_effort="medium"),
            ),
            [TEXT, "load"],
            "short-reasoning/shorter/at-the-usual-effort+with-tools-on-offer",
        ),
        (
            when(
                lambda x: "reasoning_effort" not in x.body and p.thinking(x),
                p.sets(reasoning_effort="low"),
            ),
            [CALLS],
            "short-reasoning/shorter/with-no-effort-named",
        ),
        (
            when(lambda x: x.body.get("stop"), p.instructs("Be brief. " * 30)),
            [TEXT, "token counts"],
            "prompt-template/count/with-a-stop-string",
        ),
    ],
    ids=["max becomes medium beside tools", "a lower default effort", "an added instruction"],
)
def test_a_measure_that_differs_in_one_mix_of_features_fails(fault, probes, found):
    assert ids_in(only_note(fault, *probes, reference=sound)) == [found]


# A regression is a failure.

cut_at_markup = p.rewrites_content(lambda text: text.partition("<tool_call>")[0])


def test_a_fault_on_rare_input_fails_only_beside_a_reference_that_is_free_of_it():
    assert "The reference gets it right" in only_note(cut_at_markup, "rare values", reference=sound)
    summary = scan(cut_at_markup, MODEL, 0, probes=["rare values"]).summary
    assert (summary.gate, [note.status for note in summary.notes]) == ("pass", ["warned"])


@pytest.mark.parametrize(("hosted", "gate"), [(False, "fail"), (True, "pass")])
def test_beside_a_hosted_reference_it_stays_a_warning(hosted, gate):
    rare = ProbeFinding("garbled-output", "cut", "it is cut", rare=True, fails_if_new=True)
    assert judge_scan(scanned(rare), replace(scanned(), hosted=hosted)).gate == gate


# The cause comes from experiments.


def forgets_on_a_hit(x):
    opening = x.prompt[:20]
    is_hit, x.memory[opening] = opening in x.memory, True
    if is_hit:
        p.loses(lambda x: x.of_role("tool"))(x)


@pytest.mark.parametrize(
    ("fault", "probes", "part", "wrong_part"),
    [
        (forgets_on_a_hit, ["tool result", "single call, streamed"], "cache", "template"),
        (p.loses(lambda x: x.of_role("tool")), ["tool result"], "template", "cache"),
        (
            when(lambda x: x.past_calls, p.unparsed("content")),
            ["single call, streamed", EQUIVALENT],
            "template",
            "gateway",
        ),
        (when(p.in_flight(4), p.babbles), [TEXT], "kernels", "gateway"),
        (p.rewrites_prompt(lambda text: text.replace("\t", " ")), [TEXT], "template", "parser"),
        (p.rewrites_content(lambda text: text.replace("\t", " ")), [TEXT], "parser", "template"),
        (replicas(2, p.drops("response_format")), ["response format"], "replica", "grammar"),
    ],
    ids=["cache", "template", "history", "load", "on the way in", "on the way out", "replica"],
)
def test_one_symptom_is_put_down_to_the_part_that_experiments_point_to(
    fault, probes, part, wrong_part
):
    named = parts_named(only_note(fault, *probes))
    assert part in named
    assert wrong_part not in named


def test_a_cache_of_replies_that_goes_by_the_last_question_is_not_ruled_out():
    def repeats_its_first_reply(x):
        p.answers_as(x, x.memory.setdefault(x.of_role("user")[-1]["content"], x))

    assert "cache" in parts_named(only_note(repeats_its_first_reply, "tool result"))


@pytest.mark.parametrize(("needs_a_schema", "part"), [(True, "grammar"), (False, "parser")])
@pytest.mark.slow
def test_changed_json_is_put_down_to_the_grammar_only_if_it_needs_a_schema(needs_a_schema, part):
    def is_hit(x):
        return x.reply.content.startswith('{"') and (p.has_schema(x) or not needs_a_schema)

    fault = when(is_hit, p.rewrites_content(lambda text: text.replace("Infinity", "Inf")))
    assert parts_named(only_note(fault, DRAWN)) == {part, "gateway"}


def test_json_that_is_lost_only_unstreamed_is_not_put_down_to_the_grammar():
    fault = when(p.both(p.has_schema, p.unless(p.streamed)), p.rewrites_content(lambda _: ""))
    assert parts_named(only_note(fault, "response format")) == {"parser", "gateway"}


def test_json_mode_must_give_an_object():
    def is_json_mode(x):
        return p.has_schema(x) and not x.schema

    fault = when(is_json_mode, p.rewrites_content(lambda text: f"[{text}]"))
    assert ids_in(only_note(fault, "response format"))[0].endswith("with-json-mode")


def test_one_broken_parser_is_one_note():
    def broken(x):
        (p.unparsed("content") if p.several_calls(x) else p.rewrites_arguments(lambda t: t[:-1]))(x)

    text = only_note(broken, "single call, streamed", "parallel calls, streamed")
    assert {each.partition("/")[0] for each in ids_in(text)} == {"tool-markup", "tool-arguments"}
    assert text.count("This points to the tool-call parser") == 1


@pytest.mark.slow
def test_an_effect_is_given_the_remedy_of_its_cause():
    spelled = p.rewrites_content(lambda text: text.replace("\n", "<0x0A>"))
    notes = scan(spelled, MODEL, 0, probes=[TEXT, "rare values"]).summary.notes
    assert len(notes) > 1
    for note in notes:
        assert "This points to the detokenizer" in note.text
        assert "attention backend" not in note.text


@pytest.mark.parametrize("share", [0.6, 0.85])
def test_a_random_fault_is_given_no_trigger(share):
    leak = p.rewrites_content(lambda text: f"{text}<|im_end|>")
    assert "only" not in only_note(when(p.rate(share), leak), TEXT)


def test_a_fault_at_one_length_of_prompt_is_not_put_down_to_the_cache():
    def at_the_first_length(x):
        size = len(x.prompt)
        return "BEGIN" in x.prompt and x.memory.setdefault("size", size) == size

    text = only_note(when(at_the_first_length, p.babbles), "load")
    assert "kernels" in parts_named(text)
    assert "cache" not in parts_named(text)


def test_a_rare_break_of_a_schema_is_asked_for_until_it_is_sure():
    def every_twelfth(x):
        return sum(map(p.has_schema, x.earlier)) % 12 == 5

    fault = when(p.both(p.has_schema, every_twelfth), p.rewrites_content(lambda text: text[1:]))
    assert "structured-output/not-json" in only_note(fault, "response format")


def test_rare_values_go_together_until_one_is_hit():
    seen = []
    assert scan(counting(seen), MODEL, 0, probes=["rare values"]).summary.gate == "pass"
    assert len(seen) < len(values.RARE)
    fault = p.rewrites_strings(lambda text: text.removesuffix("<"))
    (note,) = scan(fault, MODEL, 0, probes=["rare values"]).summary.notes
    assert ids_in(note.text) == ["tool-arguments/cut/final"]


@pytest.mark.parametrize(
    ("fault", "probes"),
    [
        (p.rewrites_content(lambda text: text[:-3]), [TEXT, "response format"]),
        (p.rewrites_values(lambda v, _: "true" if v is True else v), [CALLS, "tool choice"]),
    ],
    ids=["text that is cut", "values that are retyped"],
)
def test_a_broken_schema_is_no_second_finding_where_another_fault_breaks_it(fault, probes):
    text = only_note(fault, *probes)
    assert any(each.startswith("structured-output/") for each in ids_in(text))
    assert "grammar" not in parts_named(text)


def test_one_miss_is_retested_where_the_reference_hardly_ever_misses():
    def once_and_then_one_in_four(x):
        shape = re.sub(r"\d|[A-Z]", "", x.prompt)
        if "BEGIN" not in x.prompt or x.functions or x.memory.setdefault("shape", shape) != shape:
            return False
        x.memory["seen"] = x.memory.get("seen", 0) + 1
        return x.memory["seen"] % 4 == 1

    fault = when(once_and_then_one_in_four, p.babbles)
    assert "garbled-output" in only_note(fault, TEXT, CALLS, reference=sound)


def test_two_faults_that_have_nothing_in_common_make_two_notes():
    def forgets_the_start(x):
        if x.length > 6000:
            x.messages[0]["content"] = x.prompt[-24_000:]

    fault = all_of(forgets_the_start, p.rewrites_values(lambda value, _: str(value)))
    notes = scan(fault, MODEL, 0, probes=["recall", "typed call, streamed"]).summary.notes
    assert sorted(note.code for note in notes) == ["context-truncated", "tool-arguments"]
    assert not any("kernels" in parts_named(note.text) for note in notes)


def test_what_sound_grammars_get_wrong_costs_no_more_requests_unless_it_is_new():
    def requests(fault, reference):
        scanned = scan(fault, MODEL, 0, reference, probes=[DRAWN])
        assert scanned.summary.gate == "pass"
        return scanned.traffic.requests

    assert requests(drops_keyword, None) == requests(sound, None)
    assert requests(drops_keyword, drops_keyword) == requests(sound, None)


@pytest.mark.slow
def test_a_narrowed_scan_does_not_blame_the_server_for_a_weak_model():
    runs_on = when(p.has_schema, lambda x: p.says(x, '{"a": "' + p.rubbish(x, 40_000)))
    weak = slipping(runs_on, 0, fixed=False, share=0.6)
    summary = scan(weak, MODEL, 0, probes=["response format"]).summary
    assert summary.gate != "fail"
    assert [each.name for each in summary.probes] == ["response format"]
    assert "structured-output/endless" in only_note(runs_on, "response format")


def test_a_refusal_fails_only_a_deploy_of_ones_own_whose_reference_takes_the_request():
    fault = when(lambda x: "stop" in x.body, p.refuses("stop is not supported."))
    assert ids_in(only_note(fault, "stop", reference=sound))[0].startswith("errors/refused")
    for reference, hosted in ((None, False), (fault, False), (sound, True)):
        summary = scan(fault, MODEL, 0, reference, probes=["stop"], hosted=hosted).summary
        assert summary.gate != "fail"


def test_reasoning_that_no_longer_arrives_fails_beside_a_reference_that_shows_it():
    text = only_note(lambda x: setattr(x.reply, "reasoning", ""), TEXT, reference=sound)
    assert ids_in(text) == ["short-reasoning/unshown"]


def test_a_switch_that_no_longer_turns_thinking_off_fails_though_another_one_does():
    fault, probe = p.drops("chat_template_kwargs"), "reasoning beside other features"
    assert ids_in(only_note(fault, probe, reference=sound)) == ["prompt-template/switch"]
    for reference, hosted in ((None, False), (fault, False), (sound, True)):
        summary = scan(fault, MODEL, 0, reference, probes=[probe], hosted=hosted).summary
        assert summary.gate == "pass"


def test_a_few_replies_whose_tokens_all_vanish_fail_but_not_a_few_that_end_in_thought():
    def now_and_then(fault):
        asked = itertools.count()
        return when(
            lambda x: "BEGIN" in x.prompt and p.thinking(x) and next(asked) % 25 == 3, fault
        )

    def ends_in_thought(x):
        x.reply.content = ""

    vanishes = all_of(ends_in_thought, lambda x: setattr(x.reply, "reasoning", ""))
    assert ids_in(only_note(now_and_then(vanishes), TEXT)) == ["empty-answer/empty/in-few-replies"]
    assert scan(now_and_then(ends_in_thought), MODEL, 0, probes=[TEXT]).summary.gate == "pass"


def test_a_call_that_is_dropped_under_tool_choice_none_is_no_vanished_reply():
    def drops_the_call(x):
        x.reply.reasoning, x.reply.content, x.reply.completion_tokens = "", "", 42

    fault = when(lambda x: x.body.get("tool_choice") == "none", drops_the_call)
    assert scan(fault, MODEL, 0, probes=["tool choice"]).summary.gate == "pass"


def test_one_reply_that_is_one_character_throughout_fails():
    asked = itertools.count()
    once = when(lambda x: "BEGIN" in x.prompt and next(asked) == 9, lambda x: p.loops(x, "!"))
    assert ids_in(only_note(once, TEXT))[0].startswith("repetition/loop")


@pytest.mark.slow
def test_a_cache_that_is_blind_to_the_tools_is_found():
    def keeps_the_first_tools(x):
        if x.functions:
            x.body["tools"] = x.memory.setdefault(json.dumps(x.messages), x.body["tools"])

    text = only_note(keeps_the_first_tools, EQUIVALENT)
    assert "after the same messages with other tools" in text
    assert "cache" in parts_named(text)
