"""eai report, on a real store."""

import csv
import json
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import jsonschema
import pytest

from pytest_eai.cli.main import main
from pytest_eai.store.store import Store
from tests.report.test_json import CONTRACT
from tests.store.records import SUITE, measured, record, run


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(Store(Path(".eai"))) as opened:
        yield opened


def stored(store, correct, days_ago=0, finished=True, **fields):
    date = datetime.now(timezone.utc) - timedelta(days=days_ago)
    reference = measured("reference", date=date)
    record(store, run(measured("staging", correct, date), reference=reference, **fields), finished)


def reported(*words):
    assert main(["report", *words, "--json", "board.json"]) == 0
    return json.loads(Path("board.json").read_text())


def test_it_prints_and_writes_the_latest_whole_run(store, capsys):
    stored(store, 8, days_ago=9, build="old-build")
    stored(store, 4, days_ago=5)
    stored(store, 1, days_ago=3, finished=False)
    stored(store, 1, days_ago=2, narrowed=True)
    stored(store, 1, days_ago=1, method="quick")

    board = reported("--html", "out/b.html", "--markdown", "out/b.md", "--csv", "out/b.csv")

    jsonschema.validate(board, CONTRACT)
    (staging,) = board["endpoints"]
    assert staging["ratio"]["value"] == pytest.approx(13 / 25)
    assert (staging["verdict"], staging["gate"]) == ("below", "off")
    page, markdown, table = (Path(f"out/b.{e}").read_text("utf-8") for e in ("html", "md", "csv"))
    assert all("52.0%" in text for text in (capsys.readouterr().out, page, markdown))
    assert "old-build" in page
    assert float(list(csv.DictReader(table.splitlines()))[3]["ratio"]) == staging["ratio"]["value"]


def test_max_age_says_what_is_due(store):
    stored(store, 8, days_ago=10)
    assert not reported()["endpoints"][0]["due"]
    assert reported("--max-age", "7")["endpoints"][0]["due"]


def test_every_model_is_reported_unless_one_is_named(store):
    stored(store, 8, model="b")
    stored(store, 8, model="a")
    stored(store, 8, model="only-quick", method="quick")
    assert [board["model"] for board in reported()] == ["a", "b"]
    assert reported("b")["model"] == "b"


def test_another_suite_can_be_asked_for(store):
    stored(store, 4, days_ago=1, suite=replace(SUITE, name="earlier"))
    stored(store, 8)
    assert reported()["suite"]["name"] == "ours"
    assert reported("--suite", "earlier")["suite"]["name"] == "earlier"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["other"], "No stored run has the model 'other'. Stored: m."),
        (["--suite", "v9"], "No stored run has the suite 'v9'. Stored: ours."),
        (["--eai-dir", "elsewhere"], "elsewhere"),
        (["--html", "."], "cannot write the report .: Is a directory"),
    ],
)
def test_a_bad_argument_gets_one_message(store, capsys, words, message):
    stored(store, 8)
    assert main(["report", *words]) == 4
    assert message in capsys.readouterr().err
    assert not Path("elsewhere").exists()


def test_a_store_with_nothing_to_rank_says_why(store, capsys):
    assert main(["report"]) == 4
    assert "has no runs yet" in capsys.readouterr().err
    stored(store, 8, finished=False)
    assert main(["report"]) == 4
    assert "no whole run" in capsys.readouterr().err


@pytest.mark.parametrize("age", ["-1", "nan", "inf", "soon"])
def test_max_age_must_be_a_number_of_days(capsys, age):
    with pytest.raises(SystemExit) as ended:
        main(["report", f"--max-age={age}"])
    assert ended.value.code == 4
    assert "--max-age" in capsys.readouterr().err
