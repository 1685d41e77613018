import json
from dataclasses import fields, replace
from datetime import datetime, timedelta, timezone

import pytest

from pytest_eai.records.attempt import Evidence
from pytest_eai.records.drift import DriftSample, ProbeReply
from pytest_eai.records.errors import UsageError
from pytest_eai.records.run import SuiteInfo, TaskInfo
from pytest_eai.records.settings import Fallback
from pytest_eai.store.references import read_reference, write_reference
from tests.store.records import SETTINGS, SUITE, TASKS, measured, planned, run

REFERENCE = measured("reference", gated=False, setup={"gpu": "8x B200"}, note="ours")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "references" / "m.json"
    write_reference(path, run(reference=REFERENCE))
    return path


def again(path, reference):
    write_reference(path, run(reference=reference))
    return read_reference(path, "m", SUITE)


def with_first(reference, **change):
    first, *rest = reference.results
    return replace(reference, results=(replace(first, **change), *rest))


def with_facts(**change):
    return replace(SUITE, evals=(replace(SUITE.evals[0], **change), SUITE.evals[1]))


def test_a_reference_comes_back_with_all_of_its_evidence(path):
    numbers = {f.name: 7 for f in fields(Evidence) if f.type in (int, int | None)}
    evidence = Evidence(
        **numbers, finish_reason="length", signs=("cut", "empty"), long_reply_digest="ab"
    )
    reference = replace(
        with_first(REFERENCE, evidence=evidence, outcome="errored", cause="stall", seconds=1.5),
        hosted=True,
        drift=DriftSample("probe"),
    )
    undated = tuple(replace(result, ended=None) for result in reference.results)
    assert again(path, reference) == replace(reference, results=undated, saved_in="m.json")


def test_one_changed_attempt_changes_its_line_and_the_checksum(path):
    before = path.read_text().splitlines()
    again(path, with_first(REFERENCE, outcome="wrong"))
    changed = [
        new for old, new in zip(before, path.read_text().splitlines(), strict=True) if old != new
    ]
    assert len(changed) == 2
    assert changed[0].startswith('    "t0": {"outcomes":"wrong correct correct"')


def test_no_words_of_the_server_and_no_url_are_saved(path):
    settings = replace(SETTINGS, fallbacks=(Fallback("strict", "on", "off", "QUOTED task"),))
    reference = replace(REFERENCE, settings=settings, base_url="http://QUOTED", stopped="QUOTED")
    read = again(path, with_first(reference, problem="QUOTED task"))
    assert "QUOTED" not in path.read_text()
    assert read.settings.fallbacks == (Fallback("strict", "on", "off", ""),)


def test_simulated_stays_simulated(path):
    assert not read_reference(path, "m", SUITE).simulated
    assert again(path, with_first(REFERENCE, simulated=True)).simulated


def test_other_repeat_counts_weights_and_names_are_fine(path):
    suite = replace(with_facts(repeats=10, weight=2.0), name="renamed")
    assert read_reference(path, "m", suite).repeats == {"facts": 3, "exam": 3}


@pytest.mark.parametrize(
    ("model", "suite", "named"),
    [
        ("n", SUITE, "the model is 'm' there and 'n' here"),
        ("n", None, "the model is 'm' there and 'n' here"),
        ("m", with_facts(fingerprint="f2"), "facts has the same task ids, but other data, prompts"),
        ("m", with_facts(tasks=(*TASKS, TaskInfo("x"))), "facts differ (1 only here, such as 'x')"),
        ("m", with_facts(tasks=TASKS[1:]), "facts differ (1 only there, such as 't0')"),
        ("m", with_facts(kind="bfcl"), "the kind of facts is exact-answer there and bfcl here"),
        ("m", with_facts(name="sums"), "evals are facts, exam there (suite ours 1) and sums, exam"),
        ("m", replace(SUITE, judge={"model": "j2"}), 'judge\'s model is "judge-1" there and "j2"'),
        ("m", replace(SUITE, sampling={"temperature": 1}), "temperature is 0.6 there and 1 here"),
    ],
)
def test_a_mismatch_names_what_differs(path, model, suite, named):
    with pytest.raises(UsageError) as caught:
        read_reference(path, model, suite)
    assert named in str(caught.value)
    assert ";" not in str(caught.value), "only one thing differs"


def test_a_partial_run_is_compared_only_on_what_it_loaded(path):
    facts, exam = SUITE.evals
    narrowed = replace(SUITE, evals=(facts, replace(exam, tasks=(), fingerprint="")), judge=None)
    assert read_reference(path, "m", narrowed).date == REFERENCE.date
    with pytest.raises(UsageError, match="the judge's model"):
        read_reference(path, "m", replace(SUITE, judge=None))


def test_a_drift_only_reference_serves_only_drift(path):
    reference = replace(planned("reference", drift=DriftSample("probe")), repeats={})
    write_reference(path, run(reference=reference, suite=SuiteInfo("probe", "1", ())))
    assert read_reference(path, "m", None).drift == DriftSample("probe")
    with pytest.raises(UsageError, match="it holds no tasks"):
        read_reference(path, "m", SUITE)


def test_a_drift_sample_has_a_line_for_each_token_and_is_checked(path):
    sample = DriftSample("probe", replies=(ProbeReply("p1", "ab", 9, ("a a:0.6", "b b:0.7")),))
    assert again(path, replace(REFERENCE, drift=sample)).drift == sample
    assert '"b b:0.7"' in [line.strip() for line in path.read_text().splitlines()]
    path.write_text(path.read_text().replace("b:0.7", "b:7"))
    with pytest.raises(UsageError, match=r"damaged.*out of range"):
        read_reference(path, "m", SUITE)


def test_a_file_without_a_drift_sample_or_from_a_windows_editor_opens(path):
    expected = read_reference(path, "m", SUITE)
    document = json.loads(path.read_text())
    path.write_text(json.dumps(document, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert read_reference(path, "m", SUITE) == expected
    del document["drift"], document["checksum"]
    path.write_text(json.dumps(document))
    assert read_reference(path, "m", SUITE) == expected


def test_a_formatter_may_respell_it_and_a_user_may_edit_its_setup_and_note(path):
    again(path, with_first(REFERENCE, seconds=2.0))
    document = json.loads(path.read_text()) | {"note": "new", "setup": {"gpu": "H200"}}
    text = json.dumps(document, sort_keys=True)
    assert "2.0," in text
    path.write_text(text.replace("2.0,", "2,"))
    assert read_reference(path, "m", SUITE).note == "new"


def test_a_date_in_the_future_is_refused_though_clocks_may_differ_a_little(path):
    now = datetime.now(timezone.utc)
    assert again(path, replace(REFERENCE, date=now + timedelta(minutes=5))).date > now
    with pytest.raises(UsageError, match=r"in the future.*clock"):
        again(path, replace(REFERENCE, date=now + timedelta(days=1)))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"format": 1', '"format": 2', "has format 2.*Upgrade"),
        ('"format": 1,', "", "format is missing"),
        ('"evals": {', "<<<<<<< HEAD", "not JSON"),
        (
            "correct correct correct",
            "correct correct",
            "'t0' of facts: outcomes has 2 values for 3",
        ),
        ("correct correct correct", "correct correct right", "outcome: expected 'correct' or"),
        ("[11,12,13]", "[11,12]", "output_tokens has 2 values for 3 repeats"),
        ("[11,12,13]", '[11,12,"many"]', "output_tokens: expected int"),
        ('"repeats": 3', '"repeats": 4', "3 values for 4 repeats"),
        ('"f1"', '"f2"', "fingerprint is not that of its evals"),
        ('"judge-1"', '"judge-2"', "fingerprint is not that of its evals"),
        ("correct correct correct", "correct correct wrong", "checksum shows a change"),
        ("12:00:00+00:00", "11:00:00+00:00", "checksum shows a change"),
        ('"hosted": false', '"hosted": true', "checksum shows a change"),
        ("12:00:00+00:00", "12:00:00", "date: expected a date with its time zone"),
    ],
)
def test_an_edited_or_newer_file_is_refused(path, old, new, named):
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=named):
        read_reference(path, "m", SUITE)


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\xff\xfe\xfa", b"[" * 100_000], ids=len)
def test_another_kind_of_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(UsageError, match="is not a saved reference"):
        read_reference(path, "m", SUITE)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"Cannot read the saved reference .*none\.json"):
        read_reference(tmp_path / "none.json", "m", SUITE)


def test_a_failed_save_leaves_nothing_behind(path):
    with pytest.raises(UsageError, match="Cannot save the reference"):
        write_reference(path.parent, run(reference=REFERENCE))
    assert [p for p in path.parent.parent.rglob("*") if p.is_file()] == [path]
