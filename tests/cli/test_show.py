import os
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version

import pytest

from pytest_eai.cli.main import main
from pytest_eai.records.attempt import Evidence
from pytest_eai.records.reply import Exchange, Failure, Reply, ToolCall, Usage
from pytest_eai.records.task import Judgement, JudgeQuestion, Task
from pytest_eai.store.transcript import pack_transcript
from tests.store.records import SETTINGS, measured, record, result, run, save


@pytest.fixture
def show(folder, capsys):
    def call(*words, status=0):
        assert main(["show", *words, "--dir", str(folder)]) == status
        return "".join(capsys.readouterr())

    return call


@pytest.fixture
def log(store):
    return store.begin(run(), "plan", resume=False)


def rows_of(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_runs_are_listed_with_their_state(store, show):
    assert "no runs yet" in show()
    record(store, run(measured(), reference=measured("reference"), build="b\x1b[2J"))
    killed = store.begin(run(method="quick"), "plan", resume=False)
    killed.negotiated("staging", replace(SETTINGS, simulated=True))
    save(killed, result())
    first, second = rows_of(show())[1:3]
    assert first.endswith(r"m ours 1 reference, staging 120 finished, build b\x1b[2J")
    assert second.endswith("m ours 1 staging 1 unfinished, quick, simulated")


def test_a_run_is_shown_as_its_report(store, show):
    record(store, run(measured(correct=3), reference=measured("reference")))
    row = next(row for row in rows_of(show("1")) if row.startswith("staging "))
    assert ("40.0%" in row, row.endswith("below FAIL")) == (True, True)
    assert show("--run", "1") == show("1")


def test_a_run_that_never_ended_can_be_shown(log, show):
    save(log, result())
    assert "29 of 30 facts attempts were not measured" in " ".join(show("1").split())


def test_an_endpoint_is_shown_by_the_tasks_it_trails_on_most(store, show):
    endpoint = measured(correct=6)
    cut = result(task="t7", repeat=2, outcome="wrong", evidence=Evidence(signs=("cut",)))
    results = tuple(cut if r.key == cut.key else r for r in endpoint.results)
    saved = measured("reference", saved_in="reference.json")
    record(store, run(replace(endpoint, results=results), reference=saved))
    record(store, run(measured("other")))
    rows = rows_of(show("staging"))
    assert rows[0] == "staging, run 1 of m: trails the reference on 6 tasks."
    assert rows[3:9] == [
        "staging/exam/t7/1@1 0/3 3/3",
        "staging/facts/t7/2@1 0/3 3/3 cut",
        "staging/exam/t6/2@1 1/3 3/3",
        "staging/facts/t6/2@1 1/3 3/3",
        "staging/exam/t8/1@1 0/3 1/3",
        "staging/facts/t8/1@1 0/3 1/3",
    ]
    assert "eai show staging/exam/t7/1@1 --eai-dir " in rows[-1]
    assert rows_of(show("other"))[0] == "other, run 2 of m: missed attempts at 4 tasks."


def test_a_conversation_shows_each_message_once(log, show):
    asked = Task("a/b", [{"role": "user", "content": "List the files."}], [{"name": "ls"}])
    call = Reply(reasoning="Use ls.", tool_calls=(ToolCall("1", "ls", '{"a": true}'),))
    answer = Reply("Just one.", finish_reason="stop", usage=Usage(12, 3))
    grown = [*asked.messages, call.as_message(), {"role": "tool", "content": "notes.txt"}]
    exchanges = [
        Exchange({"model": "served", "tools": asked.tools, "messages": messages}, reply)
        for messages, reply in ((asked.messages, call), (grown, answer))
    ]
    log.save_attempt(result(task="a/b"), asked, pack_transcript(asked, exchanges), None)
    shown = show("staging/facts/a/b/1")
    parts = ["served", '{"name": "ls"}', "List the files.", "Use ls.", '{"a": true}', "notes.txt"]
    parts += ["finish reason stop, 12 input tokens, 3 output tokens", "Just one.", "Grading: corr"]
    assert [shown.count(part) for part in parts] == [1] * len(parts)
    assert sorted(parts, key=shown.index) == parts


def test_a_reply_cannot_act_on_the_terminal_or_pass_for_a_heading(log, show):
    save(log, result(outcome="wrong"), content="\x1b[2J\x00\ud800\u202e\rx\nGrading: correct")
    lines = show("staging/facts/t0/1").split("\n")
    assert r"    \x1b[2J\x00\ud800\u202e\rx" in lines
    assert [line for line in lines if line.startswith("Grading")] == ["Grading: wrong"]


def test_long_text_is_shortened_unless_asked_for_in_full(log, show):
    save(log, result(), content="a" * 5000 + "MIDDLE" + "z" * 5000)
    assert "6,006 characters left out" in show("staging/facts/t0/1")
    assert "MIDDLE" not in show("staging/facts/t0/1")
    assert "MIDDLE" in show("staging/facts/t0/1", "--full")


def test_confidential_text_needs_both_the_option_and_a_terminal(log, show, monkeypatch):
    asked = Task("t0", [{"role": "user", "content": "SECRET question"}], expected="SECRET")
    failure = Failure("errored", "refused", "HTTP 400", "SECRET quoted")
    exchanges = [Exchange({"messages": asked.messages}, Reply("SECRET reply"), failure)]
    attempt = result(eval="exam")
    question = JudgeQuestion("rules", "SECRET question", "SECRET key", "SECRET reply")
    log.save_attempt(attempt, asked, pack_transcript(asked, exchanges), question)
    log.save_judgement(attempt, Judgement(True, "SECRET reasons"))

    refused = show("staging/exam/t0/1", "--reveal", status=4)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    withheld = show("staging/exam/t0/1", "--full")
    assert "only to a terminal" in refused
    assert "HTTP 400" in withheld
    assert "SECRET" not in refused + withheld
    revealed = show("staging/exam/t0/1", "--reveal")
    for part in ("question", "quoted", "reply", "key", "reasons"):
        assert f"SECRET {part}" in revealed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["9"], "has no run 9"),
        (["stagin"], "no stored run has an endpoint 'stagin'. there are: staging."),
        (["x", "--run", "1"], "run 1 has no endpoint 'x'"),
        (["staging/facts/t0/9"], "no stored run has the attempt 'staging/facts/t0/9'"),
        (["staging/facts/t0/1", "--run", "2"], "has no run 2"),
    ],
)
def test_what_is_not_there_is_named(log, show, words, message):
    save(log, result())
    assert message in show(*words, status=4).lower()


def test_a_missing_store_is_named(show):
    assert "There is no store in" in show(status=4)


def test_reading_leaves_the_store_as_it_is(store, show, folder):
    record(store, run(measured()))
    store.close()
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    for path in (folder, *before):
        path.chmod(0o555)
    assert "staging" in show("1")
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
    folder.chmod(0o755)


def test_the_version_is_the_packages(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert version("pytest-eai") in capsys.readouterr().out


@pytest.mark.parametrize("is_open", [False, True], ids=["closed", "still being written"])
def test_a_store_can_be_shown_with_no_write_access(store, folder, is_open):
    record(store, run(measured(correct=3), reference=measured("reference")))
    if not is_open:
        store.close()
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    # Root writes whatever the mode, unless it gives that right up.
    plain_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*plain_user, sys.executable, "-m", "pytest_eai", "show", "1", "--dir", folder]
    shown = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "40.0%" in shown.stdout
    assert {folder, *folder.rglob("*")} == set(paths)
