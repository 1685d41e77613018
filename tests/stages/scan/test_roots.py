"""One cause makes one note, and two causes make two."""

import re
from dataclasses import replace

import pytest

from benchmarks.incidents import parts as p
from benchmarks.incidents.exchange import when
from benchmarks.incidents.scanning import scan
from benchmarks.incidents.sound import all_of, sound
from benchmarks.incidents.trials import MODEL, parts_named
from pytest_eai.records.probes import ProbeFinding
from pytest_eai.stages.scan import causes
from pytest_eai.stages.scan.verdict import judge_scan
from tests.stages.scan.test_mechanisms import CALLS, TEXT, ids_in, only_note
from tests.stages.scan.test_verdict import scanned

LOAD, FORMAT, CHOICE = "load", "response format", "tool choice"


def finding(kind, *triggers, what="it is wrong", misses=6, tries=6, **more):
    code, sign = kind.split("/")
    part, remedy = causes.cause_of(code, sign, triggers, words=what)
    own = {"part": part, "remedy": remedy, "may_be_effect": True, "misses": misses, "tries": tries}
    return ProbeFinding(code, sign, what, triggers=triggers, **own | more)


def error(words, *triggers):
    what = f"the server failed (HTTP 502) ({words})"
    return finding("errors/server-error", *triggers, what=what)


NOISE = finding("garbled-output/changed")
FAINT_NOISE = finding("garbled-output/changed", misses=5, tries=100)
UNDER_LOAD = finding("cross-talk/load", misses=1, tries=1, may_be_effect=False)
UNDER_LOAD = replace(UNDER_LOAD, part=causes.LOAD.part)
NO_JSON, NO_CHOICE = (
    finding("structured-output/not-json"),
    finding("structured-output/choice-named"),
)
WARM, CAPPED = finding("hidden-sampling/temperature"), finding("output-cap/cap", tokens=4096)
LONG, SCHEMA = "from about 4,000 tokens of prompt", "with a response schema"
SLIPS = finding("tool-arguments/changed", misses=25, tries=100)
SLIPS = replace(SLIPS, sign="rate", basis="rate", subject="calls")


@pytest.mark.parametrize(
    ("root", "effects"),
    [
        (NOISE, [NO_JSON, NO_CHOICE, WARM, CAPPED, SLIPS]),
        (finding("empty-answer/empty"), [NO_JSON, NO_CHOICE, finding("garbled-output/changed")]),
        (finding("tool-markup/call-as-text"), [NO_CHOICE, SLIPS]),
        (UNDER_LOAD, [FAINT_NOISE, replace(NO_JSON, misses=4, tries=100)]),
        (finding("context-truncated/clipped", tokens=9, may_be_effect=False), [NOISE, NO_JSON]),
        (error("CUDA ran out of memory", LONG), [error("CUDA ran out of memory", LONG, SCHEMA)]),
    ],
    ids=["rubbish", "no answers", "no calls", "load", "no prompt", "one error"],
)
def test_effects_stand_under_their_root_with_its_advice(root, effects):
    (note,) = judge_scan(scanned(*effects, root), scanned()).notes
    assert note.code == root.code
    assert re.findall(r"This points to [^.]*", note.text) == [f"This points to {root.part}"]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (FAINT_NOISE, NO_JSON),
        (FAINT_NOISE, WARM),
        (UNDER_LOAD, NO_CHOICE),
        (UNDER_LOAD, CAPPED),
        (finding("garbled-output/changed", LONG), CAPPED),
        (finding("tool-markup/call-as-text", "streamed"), NO_CHOICE),
        (NOISE, finding("tool-arguments/trimmed", may_be_effect=False)),
        (finding("token-leak/stop"), SLIPS),
        (error("Bad Gateway", LONG), error("Bad Gateway", SCHEMA)),
    ],
)
def test_a_fault_that_another_cannot_account_for_keeps_its_own_advice(one, other):
    texts = [note.text for note in judge_scan(scanned(one, other), scanned()).notes]
    assert len(texts) == 2
    assert all(f"This points to {each.part}" in " ".join(texts) for each in (one, other))


def test_an_accepted_fault_is_not_given_as_the_cause_of_a_new_one():
    leak = finding("tool-markup/leaked")
    new, _ = judge_scan(scanned(leak, NO_CHOICE, accept=("tool-markup",)), None).notes
    assert (new.status, "grammar" in parts_named(new.text)) == ("failed", True)


@pytest.mark.slow
@pytest.mark.parametrize("reference", [None, sound], ids=["alone", "beside a reference"])
@pytest.mark.parametrize(
    ("fault", "code", "parts"),
    [
        (p.babbles, "garbled-output", {"kernels", "sampler"}),
        (p.writes_nothing, "empty-answer", {"template", "sampler"}),
    ],
    ids=["rubbish", "nothing"],
)
def test_a_server_that_spoils_every_reply_gets_one_note(fault, code, parts, reference):
    probes = TEXT, CALLS, LOAD, FORMAT, CHOICE, "temperature"
    text = only_note(fault, *probes, reference=reference)
    assert any(each.startswith(code) for each in ids_in(text))
    assert parts_named(text) == parts


@pytest.mark.slow
def test_a_reasoning_model_that_is_only_very_weak_is_not_failed():
    def without_codes(text):
        return re.sub(r"[A-Z]{2}\d{6}", "the code", text)

    weak = when(p.rate(0.9), p.rewrites_content(without_codes), p.rewrites_strings(without_codes))
    assert scan(weak, MODEL, 0, probes=[TEXT, CALLS, LOAD]).summary.gate == "undecided"


@pytest.mark.slow
def test_a_fault_of_a_parser_that_comes_and_goes_may_be_one_replicas():
    text = only_note(when(p.rate(0.3), p.answers_in_reasoning), TEXT, reference=sound)
    assert parts_named(text) == {"parser", "replica"}


@pytest.mark.slow
def test_a_fault_that_needs_load_is_not_said_to_need_none_because_another_is_there():
    rewrites = p.rewrites_content(lambda text: text.replace("follows.", "follows!"))
    leaks = p.rewrites_content(lambda text: f"{text}<|im_end|>")
    fault = all_of(rewrites, when(p.both(p.in_flight(8), p.rate(0.4)), leaks))
    notes = {each.code: each.text for each in scan(fault, MODEL, 0, probes=[TEXT]).summary.notes}
    assert "It happens under load" in notes["token-leak"]
    assert "Load and caching were ruled out" in notes["garbled-output"]


@pytest.mark.slow
def test_a_rare_fault_that_only_streams_have_may_be_a_gateways():
    fault = when(p.both(p.streamed, p.rate(0.1)), p.writes_nothing)
    assert parts_named(only_note(fault, TEXT, CALLS, reference=sound)) == {"parser", "gateway"}


@pytest.mark.slow
def test_a_cache_that_was_ruled_out_is_not_blamed():
    def is_asked_again(x):
        return "Once more" in x.prompt

    text = only_note(when(is_asked_again, p.babbles), "prefix cache")
    assert "Load and caching were ruled out" in text
    assert "cache" not in parts_named(text)
