"""The pseudo-model's token probabilities."""

import math
from statistics import mean

import pytest

from pytest_eai.records.task import Task
from pytest_eai.simulator.completion import Refusal
from tests.simulator.suites import answer, model, user

PROMPTS = [Task(str(n), user(f"Tell story {n}.")) for n in range(30)]
GREEDY = {"temperature": 0, "logprobs": True, "top_logprobs": 5}


def entries(**switches):
    return answer(model(**switches), PROMPTS[0], **GREEDY).logprobs


def top(entry):
    return {each["token"]: math.exp(each["logprob"]) for each in entry["top_logprobs"]}


def distance(**switches):
    steps = []
    for prompt in PROMPTS:
        sound, other = (
            answer(model(), prompt, **GREEDY),
            answer(model("b", **switches), prompt, **GREEDY),
        )
        for ours, theirs in zip(sound.logprobs, other.logprobs, strict=True):
            given = top(theirs)
            steps.append(sum(abs(p - given.get(token, 0)) for token, p in top(ours).items()) / 2)
            if ours["token"] != theirs["token"]:
                break
    return mean(steps)


def test_entries_spell_the_reply_and_choose_the_likeliest_token():
    reply = answer(model(), PROMPTS[0], **GREEDY)
    spelled = b"".join(bytes(entry["bytes"]) for entry in reply.logprobs).decode()
    assert spelled == reply.reasoning + reply.content
    assert len(reply.logprobs) == reply.completion_tokens
    for entry in reply.logprobs:
        assert len(top(entry)) == 5
        assert 0.5 < sum(top(entry).values()) <= 1
        assert entry["token"] == max(top(entry), key=top(entry).get)


def test_the_text_is_the_same_without_log_probabilities():
    plain = answer(model(noise=0), PROMPTS[0], temperature=0, max_tokens=30)
    assert (plain.logprobs, plain.completion_tokens, plain.finish_reason) == (None, 30, "length")
    assert answer(model("b", noise=0), PROMPTS[0], **GREEDY).content.startswith(plain.content)


def test_noise_and_drift_are_about_the_distances_named():
    assert 0.0005 < distance() < 0.003
    assert distance(drift=0.1) == pytest.approx(0.1, rel=0.4)


def test_hidden_sampling_leaves_the_top_token():
    off_top = [
        entry["token"] != entry["top_logprobs"][0]["token"]
        for entry in entries(hidden_sampling=0.6)
    ]
    assert 0.1 < mean(off_top) < 0.6


def test_another_template_adds_prompt_tokens():
    sound, other = (answer(model(template_tokens=n), PROMPTS[0], **GREEDY) for n in (0, 12))
    assert other.prompt_tokens == sound.prompt_tokens + 12


@pytest.mark.parametrize(
    ("fault", "shows"),
    [
        ("null", lambda given: given is None),
        ("grouped", lambda given: len(given) == 22 and len(given[0]["token"]) == 12),
        ("zeros", lambda given: {entry["logprob"] for entry in given} == {0}),
        ("first-only", lambda given: top(given[0]) and not any(map(top, given[1:]))),
        ("no-reasoning", lambda given: len(given) == 40),
        ("raw-logits", lambda given: all(entry["logprob"] > 0 for entry in given)),
        ("after-temperature", lambda given: all({*top(e).values()} == {0, 1} for e in given)),
        ("sentinel", lambda given: -9999 in {entry["logprob"] for entry in given}),
    ],
)
def test_bad_log_probabilities(fault, shows):
    assert shows(entries(bad_logprobs=fault))
    assert not shows(entries())


def test_refused_log_probabilities():
    with pytest.raises(Refusal, match="logprobs"):
        entries(bad_logprobs="refused")
