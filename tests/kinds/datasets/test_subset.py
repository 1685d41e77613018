from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_eai.kinds.entry import apportion, check_entry, choose
from pytest_eai.records.errors import UsageError
from pytest_eai.records.suite import EvalSpec

CATEGORIES = {f"{name}_{n}": name for name, size in (("a", 30), ("b", 10)) for n in range(size)}


def chosen(categories=CATEGORIES, **fields):
    spec = EvalSpec("e", "hle", 1, place="suite.yaml: evals[0]", **fields)
    check_entry(spec)
    return choose(spec, categories, 8)


@given(st.dictionaries(st.text(max_size=2), st.integers(1, 999), min_size=1), st.integers(0, 999))
def test_quotas_add_up_and_each_is_within_one_of_its_share(shares, count):
    quotas = apportion(count, shares)
    assert sum(quotas.values()) == count
    assert all(abs(quotas[n] - count * shares[n] / sum(shares.values())) < 1 for n in shares)


def test_the_choice_ignores_the_order_of_the_data():
    assert sorted(chosen(dict(reversed(CATEGORIES.items())))) == sorted(chosen())


def test_a_smaller_count_or_quota_picks_among_the_standard_tasks():
    assert [CATEGORIES[id] for id in chosen(options={"count": 4})] == ["a", "a", "a", "b"]
    assert set(chosen(options={"count": 4})) < set(chosen())
    assert chosen(options={"quotas": {"b": 2}}) == chosen()[-2:]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ids": ("a_1", "a_300")}, "no task id 'a_300'. Did you mean 'a_"),
        ({"options": {"quota": {}}}, "Did you mean 'quotas'"),
        ({"options": {"quotas": {"c": 1}}}, "no category 'c'. Choose from: 'a', 'b'"),
        ({"options": {"quotas": {"b": 11}}}, "11 b tasks are wanted, and the data has 10"),
        ({"options": {"quotas": {"b": -1}}}, "whole numbers"),
        ({"options": {"quotas": ["b"]}}, "must map categories"),
        ({"options": {"count": True}}, "whole number"),
        ({"options": {"count": 41}}, "41 tasks are wanted, and the data has 40"),
        ({"options": {"count": 1}, "ids": ("a_1",)}, "only one of"),
        ({"file": Path("hle.parquet")}, "takes no `file`"),
    ],
)
def test_a_bad_entry_is_refused_with_its_place(fields, words):
    with pytest.raises(UsageError, match=rf"suite.yaml: evals\[0\]: .*{words}"):
        chosen(**fields)
