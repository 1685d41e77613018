"""Files of format 1, which every later version must open. Never make them again.

They come from `pytest --eai-model=m` on the simulator, with seven made-up tasks. Run 1 saved
reference.json. Run 2 measured `staging` against that file, lost the endpoint half-way, was resumed,
and wrote report.json, which says what both should hold.
"""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.drift import DriftSample
from pytest_eai.records.reply import Exchange
from pytest_eai.records.run import EvalInfo, Measurement, Run
from pytest_eai.records.settings import Settings
from pytest_eai.records.task import Grade, Judgement, JudgeQuestion, Task
from pytest_eai.report.json_report import json_report
from pytest_eai.store import codec
from pytest_eai.store.reference_format import SavedReference
from pytest_eai.store.references import read_reference
from pytest_eai.store.schema import FORMAT
from pytest_eai.store.store import Store
from pytest_eai.summary.summarize import summarize

FILES = Path(__file__).parent / "format_1"
REPORT = json.loads((FILES / "report.json").read_bytes())


@pytest.fixture
def store(tmp_path):
    shutil.copy(FILES / "store.sqlite", tmp_path)
    with closing(Store(tmp_path)) as opened:
        yield opened


def assert_as_reported(summary):
    rows = (summary.reference, *summary.endpoints)
    for row, reported in zip(rows, (REPORT["reference"], *REPORT["endpoints"]), strict=True):
        assert row.index.value == pytest.approx(reported["index"]["value"])
        for name, expected in reported["evals"].items():
            assert {t: list(o) for t, o in row.evals[name].outcomes.items()} == expected["outcomes"]
    [staging], [reported] = summary.endpoints, REPORT["endpoints"]
    assert staging.ratio.half_width == pytest.approx(reported["ratio"]["half_width"])
    assert (summary.simulated, summary.build) == (True, "b1")
    assert summary.reference.setup == {"framework": "eai simulate"}


def test_the_store_gives_the_report_that_its_run_wrote(store):
    assert [(row.id, row.finished, row.attempts) for row in store.runs()] == [
        (1, True, 21),
        (2, True, 21),
    ]
    run = store.load(2)
    assert_as_reported(summarize(run))
    assert len(run.sittings) == 2
    assert [fallback.setting for fallback in run.endpoints[0].settings.fallbacks] == ["temperature"]


def test_every_stored_attempt_opens(store):
    results = [r for run_id in (1, 2) for m in store.load(run_id).live for r in m.results]
    attempts = [store.attempt(str(result.key)) for result in results]
    assert [attempt.result for attempt in attempts] == results
    for attempt in attempts:
        [exchange] = attempt.exchanges
        assert exchange.request["messages"] == attempt.task.messages
        assert exchange.reply.usage.completion_tokens == attempt.result.evidence.output_tokens
        grading = attempt.judgement if attempt.confidential else attempt.grade
        assert grading.correct == (attempt.result.outcome == "correct")
    assert [earlier.outcome for a in attempts for earlier in a.earlier] == ["errored"] * 9


def test_the_store_takes_new_runs(store):
    assert store.begin(store.load(1), "plan", resume=True).id == 3


def test_the_saved_reference_holds_what_was_measured(store):
    run, live = store.load(2), store.load(1).reference
    saved = read_reference(FILES / "reference.json", "m", run.suite)
    assert {r.key: r.evidence for r in saved.results} == {r.key: r.evidence for r in live.results}
    assert (saved.settings, saved.drift) == (live.settings, live.drift)
    assert saved.drift.replies[0].steps[0] == "+dot +dot:0.9999"
    assert_as_reported(summarize(replace(run, reference=saved)))


def paths_in(value, path=()):
    """Every leaf of a JSON value, by its path."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths_in(item, (*path, key))
    elif value not in ({}, []):
        yield path, value


def assert_survives(kind, text):
    """The codec drops the keys that it does not know, so a renamed field would go unnoticed."""
    stored = dict(paths_in(json.loads(text)))
    again = dict(paths_in(json.loads(codec.dumps(codec.loads(kind, text)))))
    assert stored
    assert {path: again.get(path, "lost") for path in stored} == stored


@pytest.mark.parametrize("name", ["reference.json", "project/reference.json", "project/probe.json"])
def test_every_field_of_a_saved_reference_is_still_read(name):
    assert_survives(SavedReference, (FILES / name).read_text())


@pytest.mark.parametrize(
    ("kind", "query"),
    [
        (Run, "SELECT header FROM runs"),
        (tuple[EvalInfo, ...], "SELECT body FROM shared WHERE id IN (SELECT evals FROM runs)"),
        (Measurement, "SELECT body FROM shared WHERE id IN (SELECT saved_reference FROM runs)"),
        (Task, "SELECT body FROM shared WHERE id IN (SELECT task FROM transcripts)"),
        (Settings, "SELECT settings FROM measurements"),
        (DriftSample, "SELECT drift FROM measurements"),
        (AttemptResult, "SELECT result FROM attempts"),
        (Judgement, "SELECT judgement FROM attempts"),
        (Grade, "SELECT grade FROM transcripts"),
        (JudgeQuestion, "SELECT question FROM transcripts"),
        (list[Exchange], "SELECT exchanges FROM transcripts"),
    ],
)
def test_every_field_of_the_store_is_still_read(kind, query):
    with closing(sqlite3.connect(f"file:{FILES / 'store.sqlite'}?immutable=1", uri=True)) as file:
        values = [value for [value] in file.execute(query) if value is not None]
    assert values
    for value in values:
        assert_survives(kind, zlib.decompress(value) if isinstance(value, bytes) else value)


def test_the_json_report_still_has_every_key(store):
    written = json.loads(json_report(summarize(store.load(2))))

    def keys_of(report):
        return {tuple(k for k in path if isinstance(k, str)) for path, _ in paths_in(report)}

    assert keys_of(REPORT) <= keys_of(written)


def test_the_store_is_read_as_it_is_and_migrated_only_to_be_written(tmp_path):
    def format_after(create):
        with closing(Store(tmp_path, create=create)) as opened:
            assert_as_reported(summarize(opened.load(2)))
        with closing(sqlite3.connect(tmp_path / "store.sqlite")) as file:
            return file.execute("PRAGMA user_version").fetchone()[0]

    shutil.copy(FILES / "store.sqlite", tmp_path)
    assert [format_after(create) for create in (False, True, True)] == [1, FORMAT, FORMAT]
