import json
import shutil
import subprocess
import sys

import pytest

from pytest_eai.cli.main import main
from pytest_eai.records.reply import Exchange, Reply
from pytest_eai.records.task import Task
from pytest_eai.store.transcript import pack_transcript
from tests.store.records import planned, result, run
from tests.wire.server import answer, error, serve

ATTEMPT = "staging/facts/t0/1"
KEY = "sk-staging-0123456789"


def body(content="What is 17 * 23?"):
    messages = [{"role": "user", "content": content}]
    return {"model": "served", "messages": messages, "temperature": 0.25, "stream": True}


def keep(store, *bodies, eval="facts", base_url=None, model="m"):
    log = store.begin(run(planned(base_url=base_url), model=model), "plan", resume=False)
    task = Task("t0", bodies[0]["messages"] if bodies else [])
    transcript = pack_transcript(task, [Exchange(each, Reply("no idea")) for each in bodies])
    log.save_attempt(result(eval=eval, outcome="wrong"), task, transcript, None)


def configure(tmp_path, url, **more):
    staging = {"base_url": url, "model": "served", "api_key_env": "STAGING_KEY", "retries": 0}
    config = {"models": {"m": {"endpoints": {"staging": staging}, **more}}}
    (tmp_path / "endpoints.yaml").write_text(json.dumps(config))


@pytest.fixture
def server(tmp_path):
    with serve(answer) as running:
        configure(tmp_path, running.url)
        yield running


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STAGING_KEY", KEY)
    monkeypatch.setenv("EAI_API_KEY", "sk-option-0123456789")

    def call(*words, status=0):
        assert main(["replay", *words]) == status
        return "".join(capsys.readouterr())

    return call


def test_the_stored_requests_go_again_and_nothing_is_stored(store, server, replay):
    keep(store, body(), body("And then?"))
    before = store.attempt(ATTEMPT)
    assert replay(ATTEMPT).count("    391") == 2
    assert server.bodies == [body(), body("And then?")]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert store.attempt(ATTEMPT) == before


def test_one_request_of_a_conversation_can_be_chosen(store, server, replay):
    keep(store, body(), body("And then?"))
    assert "Reply 2 of 2" in replay(ATTEMPT, "--request", "2")
    assert "made 2 requests" in replay(ATTEMPT, "--request", "3", status=4)
    assert server.bodies == [body("And then?")]


def test_another_endpoint_gets_its_own_model_and_no_key_of_the_first(
    store, server, replay, tmp_path
):
    keep(store, body())
    with serve(answer) as reference:
        configure(tmp_path, server.url, reference={"base_url": reference.url, "model": "lab/m"})
        replay(ATTEMPT, "--to", "reference")
    assert (reference.bodies, server.bodies) == ([body() | {"model": "lab/m"}], [])
    assert "authorization" not in reference.requests[0].headers


def test_a_key_goes_to_a_stored_url_only_when_that_is_named(store, server, replay):
    with serve(answer) as measured:
        keep(store, body(), base_url=measured.url)
        assert f"add --base-url {measured.url}" in replay(ATTEMPT)
        replay(ATTEMPT, "--base-url", measured.url)
    keys = [request.headers.get("authorization") for request in measured.requests]
    assert (keys, server.bodies) == ([None, "Bearer sk-option-0123456789"], [])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"base_url": "http://127.0.0.1:1/v1?key=[hidden]"}, "held a secret"),
        ({"model": "demo"}, "The demo's endpoints ended with it"),
    ],
)
def test_an_endpoint_that_cannot_be_found_again_asks_for_its_url(store, replay, fields, message):
    keep(store, body(), **fields)
    assert message in replay(ATTEMPT, status=4)


def test_a_failure_is_shown_without_the_key_and_ends_the_replay(store, replay, tmp_path):
    keep(store, body(), body("And then?"))
    with serve(error(401, f"bad key {KEY}")) as refusing:
        configure(tmp_path, refusing.url)
        shown = replay(ATTEMPT, status=10)
    assert ("failed (key)" in shown, KEY in shown, len(refusing.bodies)) == (True, False, 1)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("copies", [1, 20_000])
def test_the_curl_command_sends_the_same_request(store, server, replay, copies):
    request = body('it\'s "$HOME" `id` \\ \x1b é\n' * copies)
    keep(store, request)
    command = replay(ATTEMPT, "--curl")
    assert (KEY in command, server.bodies) == (False, [])
    subprocess.run(["sh"], input=command.encode(), check=True, capture_output=True)
    assert server.bodies == [request]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_confidential_text_needs_both_the_option_and_a_terminal(store, server, replay, monkeypatch):
    keep(store, body("SECRET"), eval="exam")
    attempt = "staging/exam/t0/1"
    assert "    391" not in replay(attempt)
    assert "only to a terminal" in replay(attempt, "--curl", "--reveal", status=4)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "SECRET" not in replay(attempt, "--curl", status=4)
    assert "SECRET" in replay(attempt, "--curl", "--reveal")
    assert "    391" in replay(attempt, "--reveal")
