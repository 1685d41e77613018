"""A run from URLs alone, with no endpoints.yaml."""

import json
from dataclasses import replace

import pytest

from tests.session.harness import ATTEMPTS, LOSSY, PERFECT, WITH_LOGPROBS, text_of


@pytest.fixture
def urls(project, monkeypatch):
    def serve(**deployments):
        simulator = project.serve(**deployments)
        (project.path / "endpoints.yaml").unlink()
        return {name: simulator.url(name) for name in project.entries}

    for name in ("EAI_API_KEY", "EAI_REFERENCE_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return serve


def run(project, base_url, reference, *extra):
    given = [f"--eai-base-url={base_url}"] if base_url else []
    return project.run("--eai-suite=suite.yaml", f"--eai-reference={reference}", *given, *extra)


def test_each_url_gets_its_own_key_and_the_only_model_that_it_lists(project, urls, monkeypatch):
    url = urls(
        reference=replace(PERFECT, api_key="key-of-production", served_model="org/old"),
        staging=replace(LOSSY, api_key="key-of-staging", served_model="org/new"),
    )
    monkeypatch.setenv("EAI_API_KEY", "key-of-staging")
    monkeypatch.setenv("EAI_REFERENCE_API_KEY", "key-of-production")
    assert run(project, url["staging"], url["reference"]).ret == 1
    assert [each.served_model for each in project.first_stored_run().live] == ["org/old", "org/new"]
    assert project.attempts_sent("reference") == project.attempts_sent("staging") == ATTEMPTS


def test_a_reference_is_saved_from_its_url(project, urls):
    url = urls(staging=PERFECT)
    assert run(project, None, url["reference"], "--eai-save-reference=saved.json").ret == 0
    assert json.loads((project.path / "saved.json").read_text())["model"] == "m"
    assert run(project, url["staging"], "saved.json").ret == 0


@pytest.mark.parametrize("check", [[], ["--eai-drift"]], ids=["index", "drift"])
def test_an_endpoint_that_is_its_own_reference_is_undecided(project, urls, check):
    url = urls(reference=WITH_LOGPROBS if check else PERFECT)["reference"]
    result = run(project, url, url.replace("127.0.0.1", "localhost") + "/", *check)
    assert (result.ret, project.endpoint("endpoint")["gate"]) == (10, "undecided")
    assert "The reference has the same URL, model and settings" in text_of(result)
