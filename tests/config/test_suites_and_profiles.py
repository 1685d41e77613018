from dataclasses import replace

import pytest

from pytest_eai.config.files import SHIPPED
from pytest_eai.config.places import Place
from pytest_eai.config.profiles import default_profile, read_profile
from pytest_eai.config.suites import read_suite
from pytest_eai.records.endpoint import Profile
from pytest_eai.records.errors import UsageError
from pytest_eai.records.suite import EvalSpec, SuiteSpec

EVAL = "{name: e, kind: k, repeats: 2"


def test_every_key_of_a_suite(write, tmp_path):
    path = write(
        "s.yaml",
        """\
        name: "Zoë's 👩\u200d💻"
        version: 1.10
        role: smoke
        evals:
          - {name: 2026, kind: k, file: t.jsonl, repeats: 3, weight: 0.5, ids: [1, 07, a/b]}
          - {name: e, kind: k, repeats: 2, options: {depth: 3, style: "3"}}
        """,
    )
    places = f"{path}, line 5: evals[0]", f"{path}, line 6: evals[1]"
    evals = (
        EvalSpec("2026", "k", 3, 0.5, tmp_path / "t.jsonl", ("1", "07", "a/b"), place=places[0]),
        EvalSpec("e", "k", 2, options={"depth": 3, "style": "3"}, place=places[1]),
    )
    assert read_suite("s.yaml") == SuiteSpec("Zoë's 👩\u200d💻", "1.10", evals, "smoke")


def test_only_a_shipped_suite_is_the_index(write):
    assert [read_suite(name).role for name in ("v1.0", "v1.1", "lite")] == ["index"] * 2 + ["smoke"]
    write("v1.0.yaml", (SHIPPED / "v1.0.yaml").read_bytes())
    with pytest.raises(UsageError, match="role: only a shipped suite can be the Index"):
        read_suite("v1.0.yaml")
    write("v1.0.yaml", f"name: v1.0\nevals: [{EVAL}}}]")
    assert read_suite("v1.0.yaml").role == "custom"


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (EVAL + "}", "evals[1]: the eval name 'e' is given twice"),
        ("{name: f, kind: k}", "evals[1].repeats: this key is missing"),
        ("{name: f, kind: k, repeats: -3}", "evals[1].repeats: must be at least 1, not -3"),
        ("{name: f, kind: k, repeat: 3}", "evals[1]: unknown key 'repeat'. Did you mean 'repeats'"),
        ("{name: f/g, kind: k, repeats: 2}", "evals[1].name: a name must not hold a slash"),
        (EVAL + ", weight: 0}", "evals[1].weight: must be more than 0, not 0"),
        (EVAL + ", weight: nan}", "evals[1].weight: must be a finite number"),
        (EVAL + ", ids: []}", "evals[1].ids: must not be empty"),
        (EVAL + ", ids: a}", "evals[1].ids: must be a list"),
        ("{name: f, kind: k, repeats: 2, ids: [1, '1']}", "evals[1].ids[1]: the task id '1' is"),
    ],
)
def test_a_bad_eval_is_refused(write, entry, expected):
    write("s.yaml", f"evals:\n  - {EVAL}}}\n  - {entry}\n")
    with pytest.raises(UsageError) as caught:
        read_suite("s.yaml")
    assert f"s.yaml, line 3: {expected}" in str(caught.value)


@pytest.mark.parametrize(
    ("model", "top_p", "effort", "output", "framework"),
    [
        ("deepseek-v4-pro", 1.0, "max", 393_216, "SGLang 0.5.12"),
        ("GLM-5.2", 0.95, "max", 131_072, "SGLang 0.5.13"),
        ("gpt-oss-120b", 1.0, "high", 131_072, "SGLang 0.5.13.post1"),
    ],
)
def test_shipped_profiles(model, top_p, effort, output, framework):
    profile = default_profile(model)
    assert (profile.temperature, profile.top_p, profile.reasoning_effort) == (1.0, top_p, effort)
    assert (profile.max_output_tokens, profile.expects_reasoning) == (output, True)
    assert profile.reference_setup["framework"] == framework


def test_a_checkpoint_has_its_own_profile_and_no_borrowed_setup():
    april, august = default_profile("deepseek-v4-pro"), default_profile("deepseek-v4-pro-0813")
    assert august == replace(april, name="deepseek-v4-pro-0813", top_p=0.95, reference_setup=None)
    assert april.reasoning_switches[0]["chat_template_kwargs"]["thinking"] is True


def test_a_model_with_no_profile_gets_the_methods_defaults():
    profile = default_profile("../lite")
    assert profile == Profile(temperature=0.6, reasoning_effort="high", max_output_tokens=131_072)


def test_a_profile_changes_only_what_it_names(write):
    write("team/base.yaml", "extends: glm-5.2\ntemperature: 0.7\nreasoning_switches: [{a: 1}]")
    write("team/mine.yaml", "extends: base.yaml\nreasoning_effort: null")
    assert read_profile("team/mine.yaml", Place("option")) == replace(
        default_profile("glm-5.2"),
        name="mine",
        temperature=0.7,
        reasoning_effort=None,
        reasoning_switches=({"a": 1},),
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("extends: glm-52", r"extends: 'glm-52' is neither .* Did you mean 'glm-5\.2'"),
        ("extends: ./p.yaml", "extends: the profile extends itself"),
        ("top_p: 95", "top_p: must be at most 1, not 95"),
        ("temprature: 1", "unknown key 'temprature'. Did you mean 'temperature'"),
    ],
)
def test_a_bad_profile_is_refused(write, text, expected):
    write("p.yaml", text)
    with pytest.raises(UsageError, match=rf"p\.yaml, line 1: {expected}"):
        read_profile("p.yaml", Place("option"))


@pytest.mark.parametrize(
    ("model", "profile"),
    [
        ("openai/gpt-oss-120b", "gpt-oss-120b"),
        ("gpt-oss:120b", "gpt-oss-120b"),
        ("zai-org/GLM-5.2-FP8", "glm-5.2"),
        ("deepseek-ai/DeepSeek-V4-Pro-0813", "deepseek-v4-pro-0813"),
        ("zai-org/GLM-5.2-Flash", None),
    ],
)
def test_a_hub_id_finds_its_profile(model, profile):
    assert default_profile(model).name == profile
