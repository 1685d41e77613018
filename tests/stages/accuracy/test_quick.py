"""--eai-quick beside a saved reference of the Index."""

from collections import Counter
from dataclasses import replace

import pytest

from pytest_eai.records.attempt import AttemptKey
from pytest_eai.records.run import GateRules, Run
from pytest_eai.stages.accuracy.sampled import quick_repeats
from pytest_eai.stages.accuracy.sequential import sample_order
from pytest_eai.summary.summarize import summarize
from tests.scoring.runs import attempt, eval_info, measured, suite_of


class Quick:
    """A saved reference, and quick runs against it."""

    def __init__(self, rows_by_eval):
        suite = suite_of(*(eval_info(n, len(r), len(r[0])) for n, r in rows_by_eval.items()))
        reference = measured("reference", rows_by_eval, saved_in="reference.json")
        self.run = Run("model", suite, reference, (), "quick")
        self.repeats = dict(quick_repeats(suite))
        self.plan = sample_order(self.run, self.repeats)

    def summary(self, answer, margin=None):
        """`answer` takes a key and its place in the plan, and gives an attempt."""
        keys = [AttemptKey("staging", *planned) for planned in self.plan]
        results = tuple(replace(answer(key, place), key=key) for place, key in enumerate(keys))
        endpoint = replace(measured("staging", {}), repeats=self.repeats, results=results)
        run = replace(self.run, endpoints=(endpoint,), rules=GateRules(margin, edition=2))
        return summarize(run).endpoints[0]


def losing(one_in, outcome="wrong", **evidence):
    return lambda key, place: attempt(outcome, **evidence) if place % one_in == 0 else attempt()


def sound(key, place):
    return attempt()


@pytest.fixture(scope="module")
def large():
    return Quick({"a": ["+++++"] * 200, "b": ["+++++"] * 100})


def test_a_large_suite_is_asked_a_quarter_of_its_repeats_and_a_small_one_all():
    suite = suite_of(eval_info("a", 500, 3), eval_info("b", 250, 10), eval_info("c", 25, 10))
    assert quick_repeats(suite) == {"a": 1, "b": 3, "c": 3}
    assert quick_repeats(suite_of(eval_info("a", 90, 5))) == {"a": 5}


def test_any_beginning_is_a_sample_of_the_whole(large):
    assert Counter(name for name, _, _ in large.plan[:30]) == {"a": 20, "b": 10}
    assert len({task[:2] for task in large.plan[:300]}) == 300


def test_a_sound_endpoint_passes(large):
    result = large.summary(sound)
    assert (result.verdict, result.gate, result.ratio.value) == ("within", "pass", 1)
    assert result.p_value == 1
    assert 0 < result.detectable_loss < 0.05


def test_a_loss_fails_and_is_explained(large):
    result = large.summary(losing(10, signs=("empty",)))
    assert (result.verdict, result.gate) == ("below", "fail")
    assert result.p_value <= 0.05
    assert result.gap[0].cause == "empty-answer"
    assert result.gap[0].loss == pytest.approx(1 - result.ratio.value)


def test_the_references_further_repeats_count():
    """Its first repeat alone would make the endpoint look twice as good."""
    result = Quick({"a": ["-+++", "++-+"] * 500}).summary(losing(4))
    assert result.evals["a"].repeats == 1
    assert (result.gate, result.ratio.value) == ("pass", pytest.approx(1, abs=0.01))


@pytest.mark.parametrize(("margin", "gate"), [(0.2, "pass"), (0.1, "undecided"), (0.03, "fail")])
def test_a_margin_goes_by_the_interval(large, margin, gate):
    assert large.summary(losing(10), margin).gate == gate


@pytest.mark.parametrize(
    ("one_in", "outcome"), [(1000, "ungraded"), (1000, "skipped"), (20, "errored")]
)
def test_what_was_not_measured_gives_no_verdict(large, one_in, outcome):
    result = large.summary(losing(one_in, outcome))
    assert (result.verdict, result.gate, result.unfinished) == ("none", "undecided", True)
    assert result.p_value is None


def test_copied_repeats_give_no_verdict():
    result = Quick({"a": ["+++"] * 12}).summary(lambda key, _: attempt(long_reply_digest=key.task))
    assert (result.verdict, result.notes[0].code) == ("none", "identical-repeats")


@pytest.mark.parametrize(
    ("tasks", "answer", "gate"),
    [(3, sound, "undecided"), (12, sound, "pass"), (12, losing(3), "fail")],
)
def test_a_small_suite_passes_only_if_it_could_have_seen_a_loss(tasks, answer, gate):
    assert Quick({"a": ["+++"] * tasks}).summary(answer).gate == gate
