"""The whole scan. `python -m benchmarks.incidents` tries it on many more faults."""

import subprocess
from dataclasses import replace

import pytest

from benchmarks.incidents.families import SETS
from benchmarks.incidents.parts import thinking
from benchmarks.incidents.scanning import scan
from benchmarks.incidents.slips import slipping
from benchmarks.incidents.sound import IMAGES, LOOK_ALIKES, sound
from benchmarks.incidents.trials import MODEL, Trial, try_look_alike
from pytest_eai.checks import CHECKS
from pytest_eai.simulator.deployment import Deployment
from pytest_eai.stages.scan.stage import Scan
from tests.session.harness import properties, text_of

INCIDENTS = {e.name: e for families in SETS.values() for of in families.values() for e in of}


def slow(*values, **keywords):
    return pytest.param(*values, **keywords, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "probes"),
    [
        ("trimmed", ["dictated calls"]),
        ("evicted-hit-rubbish", ["prefix cache", "long prompts"]),
        ("neighbour-answered", ["load"]),
        slow("system-lost-with-tools", []),
        slow("keys-sorted", []),
        slow("rubbish-past-16k", []),
        slow("wrong-pool", []),
        slow("calls-too-often", []),
    ],
)
def test_an_incident_is_stopped_and_named(name, probes):
    incident = INCIDENTS[name]
    seeds = (0, 1) if name == "calls-too-often" else (0,)  # it hits replies at random
    scans = (scan(incident.fault, MODEL, seed, probes=probes) for seed in seeds)
    assert any(Trial(incident, each).caught for each in scans)


@pytest.mark.parametrize(
    ("name", "probes"),
    [
        ("single-call-switch-dropped", ["equivalent requests"]),
        ("past-answer-cut-at-think", ["equivalent requests"]),
        ("markup-after-empty-result", ["equivalent requests"]),
        ("first-word-carried-over", ["equivalent requests"]),
        ("cut-thought-as-answer", ["reasoning beside other features"]),
        ("masked-beside-schema", ["load"]),
        ("live-prefix-corrupts", ["load"]),
        slow("second-answer-as-user", ["equivalent requests"]),
        slow("limit-hides-stop", ["equivalent requests"]),
        slow("pattern-hides-max-length", ["drawn values"]),
        ("cut-thought-becomes-error", ["reasoning beside other features"]),
        slow("small-negative-refused", ["drawn values"]),
        slow("crowded-call-swallowed", ["long prompts"]),
        slow("rival-constants-cut-json", ["drawn values"]),
        slow("fraction-falls-to-bound", ["drawn values"]),
        slow("small-top-k-masks-all", ["equivalent requests"]),
    ],
)
def test_an_incident_is_traced_to_its_part_beside_a_reference(name, probes):
    incident = INCIDENTS[name]
    scanned = scan(incident.fault, MODEL, 0, sound, probes=probes)
    assert Trial(incident, scanned).rightly_named, scanned.summary.notes


@pytest.mark.parametrize("name", ["gpt-oss-jinja", "gateway-counts", "qwen3.5", "no-call-ids"])
def test_a_sound_template_or_count_passes(name):
    alike = next(each for each in LOOK_ALIKES if each.name == name)
    alike = replace(alike, probes=("request parts", "equivalent requests"))
    summary = try_look_alike(alike, 1, narrowed=True).summary
    assert summary.gate == "pass", (summary.reason, summary.notes)


@pytest.mark.parametrize(
    ("seed", "alike"),
    [slow(n, each, id=each.name) for n, each in enumerate(LOOK_ALIKES) if each not in IMAGES],
)
def test_a_sound_endpoint_that_looks_like_an_incident_passes(seed, alike):
    summary = try_look_alike(alike, seed).summary
    if summary.gate != "pass":  # up to 1% of scans may fail by chance. One that fails twice did not
        summary = try_look_alike(alike, seed + 100).summary
    assert summary.gate == "pass", (summary.reason, summary.notes)


def test_reasoning_in_the_answer_with_thinking_off_is_put_down_to_the_template():
    def thinks_anyway(x):
        if not thinking(x):
            x.reply.content = f"<think>Let me see.</think>{x.reply.content}"

    notes = scan(thinks_anyway, MODEL, 0, probes=["copied text"]).summary.notes
    leak = next(note for note in notes if note.code == "token-leak")
    assert "only with thinking off." in leak.text
    assert "This points to the chat template" in leak.text


def weakened(behaviour):
    return slipping(behaviour, 0, fixed=True, share=0.6)


@pytest.mark.parametrize(
    "probes", [["request parts", "copied text", "drawn values"], slow([])], ids=["some", "all"]
)
def test_a_weak_model_is_not_failed_and_costs_little_more(probes):
    scanned = scan(weakened(sound), MODEL, 0, probes=probes)
    assert scanned.summary.gate == "pass", scanned.summary.notes
    assert any("makes many mistakes of its own" in each for each in scanned.summary.remarks)
    assert scanned.traffic.requests <= 650


def test_a_weak_model_does_not_hide_a_part_that_is_dropped():
    fault = weakened(INCIDENTS["system-lost-with-tools"].fault)
    summary = scan(fault, MODEL, 0, probes=["request parts", "copied text"]).summary
    assert (summary.gate, summary.notes[0].code) == ("fail", "prompt-dropped")
    assert summary.notes[0].text.startswith("The system prompt does not reach the model")


def test_the_simulator_with_no_options_passes_and_the_report_says_what_it_cannot_rule_out(project):
    simulator = project.serve(None, tried=Deployment())
    result = project.run("--eai-scan", "--eai-seed=1")
    tried = project.endpoint("tried")
    assert (result.ret, project.report()["method"], tried["notes"]) == (0, "scan", [])
    assert simulator.stats("tried").requests <= 500 + 90  # for the agent run and the images
    assert "does not measure accuracy, so a small loss" in text_of(result)
    assert tried["speed"]["first_token_seconds"]["replies"] > 100
    assert properties(project.cases()["probe[tried/dictated calls]"])["outcome"] == "passed"


@pytest.mark.slow
def test_a_finding_is_shrunk_and_can_be_sent_again_accepted_or_excused(project, monkeypatch):
    probes = ("parallel calls, streamed", "parallel calls, unstreamed", "dictated calls")
    monkeypatch.setitem(vars(CHECKS["scan"]), "stages", (Scan(probes),))
    broken = Deployment(reasoning_tokens=20, dropped_calls=1, streamed_parser_only=True)
    project.serve(None, tried=broken)
    assert project.run("--eai-scan", "--eai-seed=0").ret == 1
    (note,) = project.endpoint("tried")["notes"]
    assert note["code"] == "tool-arguments"
    said = "1 of 2 calls came. This happened in 6 of 6 tries. It happens only when streamed"
    assert said in note["text"]
    again = subprocess.check_output(note["examples"][0]["curl"], shell=True, text=True)
    assert again.count('"name"') == 1

    project.configure(tried={"accept": ["tool-arguments/call-lost"]})
    assert project.run("--eai-scan", "--eai-seed=0").ret == 0
    assert {each["status"] for each in project.endpoint("tried")["notes"]} == {"accepted"}

    project.serve(replace(broken, seed=1), tried=broken)
    assert project.run("--eai-scan", "--eai-seed=0", "--eai-save-reference=ref.json").ret == 0
    assert project.run("--eai-scan", "--eai-seed=1", "--eai-reference=ref.json").ret == 0
    assert {each["status"] for each in project.endpoint("tried")["notes"]} == {"excused"}
