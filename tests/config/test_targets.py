from dataclasses import replace
from pathlib import Path

import pytest

from pytest_eai.config.targets import Selection, read_endpoint, read_suite_here, read_targets
from pytest_eai.records.endpoint import Endpoint, Price, Profile
from pytest_eai.records.errors import UsageError
from tests.config.samples import ROOT, URL, one_endpoint

TWO_ENDPOINTS = f"""
models:
  m:
    suite: lite
    profile: glm-5.2
    reference: {{base_url: {URL}, model: lab/M, hosted: true, setup: {{gpu: B200}}}}
    endpoints:
      a: {{base_url: {URL}, gate: false}}
      b: {{base_url: "${{UNSET}}", api_key_env: UNSET}}
  other:
    reference: ${{UNSET}}
judge: {{base_url: {URL}, model: grader}}
"""


def test_an_endpoint_needs_only_a_url(targets):
    found = targets(one_endpoint())
    assert found.endpoints == (Endpoint("a", URL, "m"),)
    assert (found.suite.name, found.profile, found.reference) == ("v1.0", Profile(), None)


def test_every_key_of_an_endpoint(targets, monkeypatch):
    monkeypatch.setenv("KEY", " key-of-a\n")
    text = one_endpoint(
        "model: served",
        "api_key_env: KEY",
        "headers: {X-Team: 007}",
        "extra_body: {top_k: 20, min_p: 1e-2, stop: ['5', 007], on_hold: null, echo: False}",
        "max_output_tokens: 32_768",
        "context_window: 131072",
        "stream: no",
        "concurrency: 3",
        "retries: 0",
        "stall_timeout: 1.5",
        "price: {input: 0.5, output: 2}",
        "note: Runs in FP4.",
        "gate: false",
        "setup: {cuda: 12.10, gpus: 8, date: 2026-08-04}",
    )
    assert targets(text).endpoints[0] == Endpoint(
        name="a",
        base_url=URL,
        model="served",
        api_key="key-of-a",
        api_key_env="KEY",
        headers={"X-Team": "007"},
        secrets={"key-of-a": "KEY"},
        extra_body={
            "top_k": 20,
            "min_p": 0.01,
            "stop": ["5", "007"],
            "on_hold": None,
            "echo": False,
        },
        max_output_tokens=32768,
        context_window=131072,
        stream=False,
        concurrency=3,
        retries=0,
        stall_timeout=1.5,
        price=Price(0.5, 2),
        note="Runs in FP4.",
        gate=False,
        setup={"cuda": "12.10", "gpus": 8, "date": "2026-08-04"},
    )


def test_a_named_endpoint_is_gated_and_the_others_variables_are_not_needed(targets):
    found = targets(TWO_ENDPOINTS, endpoints=("a", "a"))
    assert [(e.name, e.gate) for e in found.endpoints] == [("a", True)]
    assert found.reference == Endpoint(
        "reference", URL, "lab/M", gate=False, setup={"gpu": "B200"}, hosted=True
    )


@pytest.mark.parametrize(
    ("entry", "hosted"),
    [
        ("base_url: https://api.z.ai/v4", True),
        ("base_url: https://api.z.ai/v4, hosted: false", False),
        ("base_url: https://z.ai.example/v1", False),
        (f"base_url: {URL}, hosted: true", True),
    ],
)
def test_an_endpoint_is_hosted_if_it_says_so_or_is_at_a_known_provider(targets, entry, hosted):
    found = targets(f"models: {{m: {{endpoints: {{a: {{{entry}}}}}}}}}")
    assert found.endpoints[0].hosted is hosted


def test_a_saved_reference_replaces_the_live_one_and_its_variables(targets):
    text = one_endpoint() + "    reference: {base_url: '${UNSET}'}\n"
    assert targets(text, reference_file=Path("saved.json")).reference == Path("saved.json")


def test_saving_a_reference_reads_no_endpoint(targets):
    found = targets(TWO_ENDPOINTS, reference_only=True)
    assert (found.reference.model, found.endpoints) == ("lab/M", ())


def test_saving_takes_the_url_option_where_the_file_has_no_live_reference(targets):
    found = targets(base_url=URL, reference_only=True)
    assert (found.reference, found.endpoints) == (Endpoint("reference", URL, "m", gate=False), ())


def test_offline_needs_no_variable_and_no_key(targets):
    found = targets(TWO_ENDPOINTS, offline=True)
    assert [(e.name, e.api_key) for e in found.endpoints] == [("a", None), ("b", None)]
    assert targets(one_endpoint(), offline=True).judge().api_key is None


def test_a_url_option_needs_no_file(targets, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-this-endpoint")
    assert targets(base_url=URL + "/").endpoints == (Endpoint("endpoint", URL, "m"),)
    monkeypatch.setenv("EAI_API_KEY", "its-own-key")
    (endpoint,) = targets(base_url=URL, served_model="lab/M").endpoints
    assert (endpoint.model, endpoint.api_key) == ("lab/M", "its-own-key")
    assert endpoint.secrets == {"its-own-key": "EAI_API_KEY"}


def test_a_url_option_takes_all_but_the_endpoints_from_the_file(targets):
    found = targets(TWO_ENDPOINTS, base_url=URL)
    assert [e.name for e in found.endpoints] == ["endpoint"]
    assert (found.suite.name, found.profile.name) == ("lite", "glm-5.2")
    assert (found.reference.model, found.judge().model) == ("lab/M", "grader")


def test_the_default_judge_needs_its_key(targets, monkeypatch):
    found = targets(one_endpoint())
    with pytest.raises(UsageError, match=r"needs a judge\. Set OPENAI_API_KEY"):
        found.judge()
    monkeypatch.setenv("OPENAI_API_KEY", "the-judges-key")
    assert (found.judge().model, found.judge().api_key) == ("gpt-5.6-luna", "the-judges-key")


def test_a_configured_judge_gets_no_key_unless_one_is_named(targets, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-default-judges-key")
    assert targets(TWO_ENDPOINTS, endpoints=("a",)).judge().api_key is None


def test_paths_are_relative_to_the_file_that_names_them(targets, write, tmp_path):
    write("team/suites/s.yaml", "evals: [{name: e, kind: hle, file: t.jsonl, repeats: 2}]")
    write("team/p.yaml", "temperature: 0.2")
    lines = "    suite: suites/s.yaml\n    profile: p.yaml\n    reference: ref.json\n"
    datasets = "datasets: {hle: data/hle.parquet, bfcl: '${UNSET}'}"
    found = targets(config_file=write("team/e.yaml", one_endpoint() + lines + datasets))
    assert found.reference == tmp_path / "team/ref.json"
    assert found.profile.temperature == 0.2
    assert found.suite.evals[0].file == tmp_path / "team/suites/t.jsonl"
    assert found.suite.evals[0].datasets == {"hle": tmp_path / "team/data/hle.parquet"}


def test_the_suite_option_is_relative_to_the_current_folder(targets, write):
    write("s.yaml", "evals: [{name: e, kind: hle, repeats: 2}]")
    config_file = write("team/e.yaml", one_endpoint() + "    suite: ${UNSET}\n")
    assert targets(config_file=config_file, suite="s.yaml").suite.name == "s"


def test_the_default_file_is_in_the_first_folder_that_has_one(write, tmp_path):
    write("second/endpoints.yaml", one_endpoint("model: second"))
    write("third/endpoints.yaml", one_endpoint("model: third"))
    folders = tuple(tmp_path / name for name in ("first", "second", "third"))
    assert read_targets(Selection("m", None, folders)).endpoints[0].model == "second"


def test_variables_have_defaults_and_an_escape(targets, monkeypatch):
    monkeypatch.setenv("PORT", "9")
    text = one_endpoint(
        "model: ${UNSET:-lab/M}", "note: $5, $${PORT}", url="http://127.0.0.1:${PORT:-1}/v1"
    )
    assert targets(text).endpoints[0] == Endpoint("a", URL, "lab/M", note="$5, ${PORT}")


def test_an_entry_can_start_from_another(targets):
    text = one_endpoint("retries: 1", "stream: true").replace("a:", "a: &a")
    first, second = targets(text + "      b: {stream: false, <<: *a}\n").endpoints
    assert second == replace(first, name="b", stream=False)


def test_commands_read_single_parts(write, tmp_path):
    assert read_suite_here("v1.0", None).evals[0].datasets == {}
    write("endpoints.yaml", TWO_ENDPOINTS + "datasets: {aa-lcr: lcr}")
    assert read_suite_here("v1.0", None).evals[0].datasets == {"aa-lcr": tmp_path / "lcr"}
    assert read_endpoint(None, "m", "a").base_url == URL
    assert read_endpoint(None, "m", "reference").model == "lab/M"


@pytest.mark.parametrize("model", ["deepseek-v4-pro", "glm-5.2", "gpt-oss-120b"])
def test_the_root_file_takes_its_urls_from_the_environment(targets, monkeypatch, model):
    monkeypatch.setenv("REFERENCE_URL", URL)
    monkeypatch.setenv("ENDPOINT_URL", URL + "/other")
    found = targets(model=model, config_file=ROOT / "endpoints.yaml")
    assert (found.reference.base_url, found.endpoints[0].base_url) == (URL, URL + "/other")
    assert found.reference.model == found.profile.reference_setup["weights"]


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        ({"model": "othr"}, "there is no model 'othr'. Did you mean 'other'?"),
        ({"endpoints": ("c",)}, "there is no endpoint 'c'. Choose from: 'a', 'b'."),
        ({"served_model": "x"}, "--eai-served-model needs --eai-base-url"),
        ({"base_url": URL, "endpoints": ("a",)}, "drop --eai-endpoint"),
        ({"base_url": "localhost:8000"}, "--eai-base-url: base_url: the URL must start with"),
        ({"base_url": URL, "reference_only": True}, "could mean --eai-base-url or the live"),
        ({"reference_only": True, "endpoints": ("a",)}, "measures only the live reference"),
        ({"model": "other", "reference_only": True, "offline": True}, "a live reference is needed"),
        ({"model": "other", "offline": True}, "the model has no `endpoints`"),
        ({"suite": "light"}, "--eai-suite: 'light' is neither a shipped suite nor a file"),
        ({"config_file": Path("absent.yaml")}, "absent.yaml: cannot be read: No such file"),
        ({"config_file": Path()}, "cannot be read"),
    ],
)
def test_bad_choices(refusal, choices, expected):
    assert expected in refusal(TWO_ENDPOINTS, **choices)


def test_with_no_file_the_message_says_how_to_get_one(refusal, tmp_path):
    assert f"no endpoints.yaml in {tmp_path}. Write one with `eai init`" in refusal()
