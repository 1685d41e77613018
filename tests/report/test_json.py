import json
from datetime import date

import jsonschema
import pytest

from pytest_eai.report.json_report import json_report
from tests.report import samples

SHAPES = samples.shapes()
TEXT = {"type": "string"}
COUNT = {"type": "integer"}


def record(**properties):
    return {"type": "object", "required": list(properties), "properties": properties}


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def list_of(schema):
    return {"type": "array", "items": schema}


def by_name(schema):
    return {"type": "object", "additionalProperties": schema}


FIGURE = nullable(record(value={"type": "number"}, half_width={"type": ["number", "null"]}))
VERDICT = {"enum": ["within", "below", "above", "none"]}
OUTCOME = {"enum": ["correct", "wrong", "errored", "ungraded", "skipped"]}
EVAL = record(
    score=FIGURE,
    ratio=FIGURE,
    verdict=VERDICT,
    repeats=COUNT,
    errored=COUNT,
    outcomes=by_name(list_of(OUTCOME)),
)
RESULT = record(
    name=TEXT,
    date=TEXT,
    verdict=VERDICT,
    reason=nullable(TEXT),
    gate={"enum": ["pass", "fail", "undecided", "off"]},
    drift=nullable(record(distance=FIGURE, reason=nullable(TEXT))),
    index=FIGURE,
    ratio=FIGURE,
    setup=nullable({"type": "object"}),
    evals=by_name(EVAL),
    notes=list_of(record(code=TEXT, text=TEXT)),
)
CONTRACT = record(
    format={"const": 1},
    model=TEXT,
    suite=record(name=TEXT, version=TEXT, fingerprint=TEXT),
    method={"enum": ["index", "quick", "drift", "preflight"]},
    simulated={"type": "boolean"},
    build=nullable(TEXT),
    reference=nullable(RESULT),
    endpoints=list_of(RESULT),
)


@pytest.mark.parametrize("shape", SHAPES)
def test_it_keeps_the_contract(shape):
    jsonschema.Draft202012Validator(CONTRACT).validate(json.loads(json_report(SHAPES[shape])))


def test_figures_are_unrounded_fractions_in_the_runs_own_order():
    summary = samples.summary(samples.capped(), samples.endpoint("sound", 0.987654321))
    capped, sound = json.loads(json_report(summary))["endpoints"]
    assert sound["ratio"] == {"value": 0.987654321, "half_width": 0.027}
    assert capped["date"] == "2026-03-14"
    assert capped["gap"][0] == {"cause": "output-cap", "loss": 0.151}
    assert capped["evals"]["bfcl"]["outcomes"] == {"a": ["correct"] * 3, "b": ["wrong"] * 3}
    assert [note["code"] for note in capped["notes"]] == ["output-cap", "numeric-drift"]


def test_others_text_survives_exactly():
    report = json_report(SHAPES["hostile"])
    assert report.isascii()
    assert json.loads(report)["endpoints"][0]["name"] == samples.HOSTILE


def test_whatever_yaml_a_setup_holds_becomes_strict_json():
    setup = {"built": date(2026, 1, 2), "ratio": float("nan"), 8: [float("inf")]}
    report = json.loads(json_report(samples.summary(reference=samples.reference(setup=setup))))
    assert report["reference"]["setup"] == {"built": "2026-01-02", "ratio": None, "8": [None]}
