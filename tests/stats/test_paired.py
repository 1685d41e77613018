import gzip
import json
import math
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, fisher_exact

from pytest_eai.stats import quick
from pytest_eai.stats.paired import Stratum, fewer_hits_p_value, selected_baseline
from pytest_eai.stats.sequential import SequentialTest
from tests.shared_data import SHARED_DATA, needs_shared_data


def binomial(hits, attempts, skill):
    return math.comb(attempts, hits) * skill**hits * (1 - skill) ** (attempts - hits)


@st.composite
def strata(draw, fewest_reference_hits=0):
    attempts, reference_attempts = draw(st.integers(1, 6)), draw(st.integers(3, 10))
    reference_hits = draw(st.integers(fewest_reference_hits, reference_attempts))
    return Stratum(draw(st.integers(0, attempts)), attempts, reference_hits, reference_attempts)


@given(strata())
def test_one_task_is_fishers_exact_test(task):
    hits, attempts, theirs, their_attempts = task
    table = [[hits, attempts - hits], [theirs, their_attempts - theirs]]
    assert fewer_hits_p_value([task]) == pytest.approx(fisher_exact(table, "less").pvalue)


@pytest.mark.parametrize("skills", [(0.15,) * 5, (0.5,) * 5, (0.1, 0.3, 0.6, 0.9, 0.95)])
def test_choosing_tasks_by_the_reference_keeps_every_level(skills):
    """Over every way that five chosen tasks can come out for a sound endpoint."""
    chances = {}
    for outcome in product(product((0, 1), (1, 2, 3)), repeat=len(skills)):
        tasks = tuple(sorted(Stratum(hits, 1, theirs, 3) for hits, theirs in outcome))
        chances[tasks] = chances.get(tasks, 0) + math.prod(
            binomial(hits, 1, skill) * binomial(theirs, 3, skill) / (1 - (1 - skill) ** 3)
            for (hits, theirs), skill in zip(outcome, skills, strict=True)
        )
    corrected = {tasks: quick.p_values([tasks], [1])[1][0] for tasks in chances}
    for level in (0.01, 0.05, 0.2, 0.5):
        assert sum(chances[tasks] for tasks, p in corrected.items() if p <= level) <= level
    if max(skills) < 0.2:  # the bias that is being corrected
        assert sum(c for tasks, c in chances.items() if fewer_hits_p_value(tasks) <= 0.2) > 0.2


@given(st.floats(0, 1), st.integers(3, 10))
def test_a_sound_endpoint_is_expected_to_match_the_selected_baseline(skill, attempts):
    baselines = [
        (binomial(k, attempts, skill), selected_baseline(k, attempts)) for k in range(attempts + 1)
    ]
    got = sum(chance * baseline.credit * skill for chance, baseline in baselines)
    assert got == pytest.approx(sum(chance * baseline.expected for chance, baseline in baselines))


@given(st.lists(strata(fewest_reference_hits=1), min_size=1, max_size=30), st.randoms())
def test_no_order_of_replies_rejects_what_the_finished_run_would_not(tasks, random):
    test = SequentialTest([task._replace(hits=0) for task in tasks], alpha=0.3)
    rejected = []
    for position in sorted(range(len(tasks)), key=lambda n: (tasks[n].hits, random.random())):
        test.update(position, tasks[position], still_out=0)
        rejected.append(test.rejects)
    assert rejected == sorted(rejected)


@needs_shared_data
def test_it_tells_two_vllm_versions_apart_on_multi_turn_tasks():
    def multi_turn(name):
        with gzip.open(SHARED_DATA / "bfcl-recordings" / f"gpt-oss-120b.{name}.jsonl.gz") as file:
            rows = map(json.loads, file)
            return {row["id"]: row["correct"] for row in rows if row["id"].startswith("multi_turn")}

    old, new = multi_turn("vllm-0.10.2"), multi_turn("vllm-main")
    assert [round(sum(run.values()) / len(run), 3) for run in (old, new)] == [0.407, 0.466]
    both = old.keys() & new.keys()
    assert fewer_hits_p_value(Stratum(old[task], 1, new[task], 1) for task in both) < 0.01
    assert fewer_hits_p_value(Stratum(new[task], 1, old[task], 1) for task in both) > 0.99


def test_a_huge_suite_agrees_with_the_binomial():
    tasks = [Stratum(0, 1, 1, 1)] * 5100 + [Stratum(1, 1, 0, 1)] * 4900
    assert fewer_hits_p_value(tasks) == pytest.approx(binom.cdf(4900, 10_000, 0.5))
