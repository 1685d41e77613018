"""Files of format 1, which every later version must open. Never make them again.

They come from `pytest --eai-model=m` on the simulator, with seven made-up tasks. Run 1 saved
reference.json. Run 2 measured `staging` against that file, lost the endpoint half-way, was resumed,
and wrote report.json, which says what both should hold.
"""

import json
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_eai.scoring.summarize import summarize
from pytest_eai.store.references import read_reference
from pytest_eai.store.store import Store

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
