"""`eai simulate`, and the demo's child process."""

import signal
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import httpx
import pytest

from pytest_eai.cli.main import main
from pytest_eai.simulator.demo import DEMO_DEPLOYMENTS
from pytest_eai.simulator.model import SimulatedModel
from pytest_eai.simulator.task_lookup import TaskLookup
from tests.simulator.suites import answer, body_for, lite


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])
def test_the_command_serves_each_deployment_until_a_signal(tmp_path, number):
    command = [sys.executable, "-m", "pytest_eai", "simulate", "--skill=1", "--also=bad --loss 1"]
    task = lite()[1].tasks[0]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as server:
        try:
            urls = [server.stdout.readline().strip() for _ in range(2)]
            replies = [httpx.post(f"{url}/chat/completions", json=body_for(task)) for url in urls]
        finally:
            server.send_signal(number)
        assert server.communicate() == ("", "")
    assert server.returncode == 0
    assert [urlsplit(url).path for url in urls] == ["/v1", "/bad/v1"]
    answers = [reply.json()["choices"][0]["message"]["content"] for reply in replies]
    assert [text == f"Answer: {task.expected}" for text in answers] == [True, False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--loss", "10"], "'10' is not a share from 0 to 1"),
        (["--latency", "nan"], "'nan' is not a number of seconds"),
        (["--port", "70000"], "'70000' is not a port"),
        (["--bad-logprobs", "odd"], "invalid choice"),
        (["--also", "a/b"], "must begin with a name"),
        (["--also", "a --los 1"], "--los is not a switch"),
        (["--also", "a --loss 2"], "'2' is not a share"),
        (["--also", "a", "--also", "a"], "names 'a' twice"),
        (["-p", "no_such_module"], "Cannot import the plugin"),
        (["--loss-in", "tool"], "the suite's evals are tools, reasoning, recall"),
    ],
)
def test_bad_switches_exit_4(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    try:
        status = main(["simulate", *words])
    except SystemExit as stopped:
        status = stopped.code
    assert status == 4
    assert message in capsys.readouterr().err


def test_a_module_with_kinds_is_found_in_the_current_folder(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [place for place in sys.path if place])
    (tmp_path / "doubled_kinds.py").write_text("from pytest_eai.kinds.builtin import *")
    assert main(["simulate", "-p", "doubled_kinds"]) == 4
    assert "Two plugins offer" in capsys.readouterr().err


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_demos_server_ends_with_a_parent_that_is_killed():
    script = """
import sys
from pytest_eai.simulator.demo import running_demo
with running_demo() as endpoints:
    assert "aiohttp" not in sys.modules
    print(endpoints["sound"].base_url, *(n for n, e in endpoints.items() if e.gate), flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as parent:
        url, *gated = parent.stdout.readline().split()
        port = urlsplit(url).port
        assert listening(port)
        parent.kill()
    assert gated == ["reference", "sound"]
    deadline = time.monotonic() + 30
    while listening(port):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_the_demos_broken_deployments_lose_much_and_by_their_own_faults():
    syllabus, tasks = TaskLookup(lite()), [task for loaded in lite() for task in loaded.tasks]
    culprits = {}
    for name, deployment in DEMO_DEPLOYMENTS.items():
        simulated = SimulatedModel(syllabus, deployment, name)
        replies = [answer(simulated, task, repeat) for task in tasks for repeat in range(1, 6)]
        lost = [reply.culprit for reply in replies if reply.culprit]
        assert not lost or len(lost) > 0.2 * sum(reply.right for reply in replies)
        culprits[name] = set(lost)
    assert culprits == {
        "reference": set(),
        "sound": set(),
        "capped": {"output-cap", "context-truncated"},
        "bad-parser": {"tool-markup", "tool-arguments"},
        "quantised": {"unexplained"},
    }
