import csv
import io

import pytest

from pytest_eai.report.csv_report import csv_report
from tests.report import samples


def rows(*summaries):
    return list(csv.DictReader(io.StringIO(csv_report(summaries))))


def test_it_has_a_row_for_each_composite_and_eval_of_each_model():
    found = rows(samples.summary(samples.capped()), samples.summary(samples.noisy(), model="b"))
    assert [row["model"] for row in found] == ["big-model"] * 8 + ["b"] * 8
    assert [(row["endpoint"], row["eval"], row["ratio"]) for row in found[4:8]] == [
        ("capped", "", "0.832"),
        ("capped", "bfcl", "0.988"),
        ("capped", "hle", "0.52"),
        ("capped", "aa-lcr", "0.988"),
    ]


@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r\n=1", "\uff1d1"])
def test_a_formula_stays_text(formula):
    row = rows(samples.written_by_others(formula))[-1]
    columns = ("model", "suite", "endpoint", "eval", "reason")
    assert {row[column] for column in columns} == {f"'{formula.strip()}"}


def test_quotes_commas_and_controls_stay_in_their_cell():
    row = rows(samples.written_by_others('a","b\n\x00\ud800'))[-1]
    assert (row["endpoint"], row["ratio"]) == (r'a","b \x00\ud800', "0.5")
