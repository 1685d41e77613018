from dataclasses import replace
from datetime import timedelta, timezone

import pytest

from pytest_eai.records.errors import UsageError
from pytest_eai.summary.leaderboard import leaderboard
from pytest_eai.summary.summarize import summarize
from tests.store.records import DAY, SETTINGS, SUITE, measured, record, run

REFERENCE = measured("reference")
FACTS, EXAM = SUITE.evals
NEXT_SUITE = replace(SUITE, version="2", evals=(FACTS, replace(EXAM, fingerprint="e2")))


def board(*runs, max_age_days=30):
    return leaderboard(runs, now=DAY + timedelta(days=10), max_age_days=max_age_days)


def later(correct, name="staging", **delta):
    return measured(name, correct, DAY + timedelta(**delta))


def against_reference(*endpoints, **fields):
    return run(*endpoints, reference=REFERENCE, **fields)


def solved(row):
    """The `correct` that each eval's result was made with."""
    return {name: e.score and int(10 * e.score.value) for name, e in row.evals.items()}


def with_error(measurement, eval):
    """Its last attempt in `eval`, which was wrong, errors instead."""
    last = [r for r in measurement.results if r.key.eval == eval][-1]
    results = [replace(r, outcome="errored") if r is last else r for r in measurement.results]
    return replace(measurement, results=tuple(results))


def simulated(measurement):
    return replace(measurement, settings=replace(SETTINGS, simulated=True))


def test_one_run_gives_its_own_figures_and_gates_nothing():
    only = against_reference(measured(correct=3))
    [row], [own] = board(only).endpoints, summarize(only).endpoints
    assert (row.ratio, row.verdict, row.evals) == (own.ratio, "below", own.evals)
    assert (own.gate, row.gate, row.reason) == ("fail", "off", None)
    assert board(only).leaderboard


def test_the_latest_date_wins_even_with_more_errors():
    newer = against_reference(with_error(later(5, days=1), "facts"))
    [row] = board(newer, against_reference(measured())).endpoints
    assert solved(row) == {"facts": 5, "exam": 5}


def test_within_a_date_the_fewest_errors_win_eval_by_eval():
    morning = against_reference(with_error(later(7, hours=-3), "facts"))
    evening = against_reference(with_error(later(5, hours=3), "exam"))
    assert solved(board(morning, evening).endpoints[0]) == {"facts": 5, "exam": 7}


def test_a_row_is_the_latest_build_however_few_errors_an_earlier_one_had():
    sound = against_reference(later(8, hours=-3), build="b1")
    broken = against_reference(with_error(later(3, hours=1), "facts"), build="b2")
    [row] = board(sound, broken).endpoints
    assert (solved(row), row.verdict) == ({"facts": 3, "exam": 3}, "below")
    assert [past.build for past in row.history] == ["b1", "b2"]

    again = against_reference(with_error(later(4, hours=3), "exam"), build="b2")
    assert solved(board(sound, broken, again).endpoints[0]) == {"facts": 4, "exam": 3}


def test_an_earlier_build_does_not_stand_in_for_one_that_never_answered():
    dead = against_reference(unanswered(later(4, days=2)), build="b2")
    [row] = board(against_reference(measured(), build="b1"), dead).endpoints
    assert (row.verdict, row.ratio) == ("none", None)


def test_another_served_model_is_another_build():
    swapped = replace(with_error(later(3, hours=1), "facts"), served_model="m-int4")
    [row] = board(against_reference(measured()), against_reference(swapped)).endpoints
    assert solved(row) == {"facts": 3, "exam": 3}


def test_among_equals_the_later_run_wins():
    runs = against_reference(later(5, hours=3)), against_reference(later(7, hours=-3))
    assert solved(board(*runs).endpoints[0])["facts"] == 5


def test_dates_are_those_of_utc():
    tomorrow_there = (DAY + timedelta(hours=6)).astimezone(timezone(timedelta(hours=9)))
    same_day = against_reference(with_error(measured(correct=5, date=tomorrow_there), "facts"))
    assert solved(board(against_reference(measured()), same_day).endpoints[0])["facts"] == 8


@pytest.mark.parametrize(
    "kind", [{"unfinished": True}, {"narrowed": True}, {"method": "quick"}, {"method": "drift"}]
)
def test_only_whole_finished_index_runs_enter(kind):
    barred = against_reference(later(2, days=1), later(2, "other"), **kind)
    [row] = board(against_reference(measured()), barred).endpoints
    assert (solved(row)["facts"], len(row.history)) == (8, 1)
    with pytest.raises(UsageError, match="No stored run can enter"):
        board(barred)


def test_a_stored_run_says_whether_it_is_finished(store):
    finished = record(store, against_reference(measured()))
    unfinished = record(store, against_reference(later(2, days=1)), finished=False)
    assert solved(board(store.load(finished), store.load(unfinished)).endpoints[0])["facts"] == 8


@pytest.mark.parametrize("suite", [NEXT_SUITE, replace(SUITE, judge={"model": "judge-2"})])
def test_a_composite_needs_the_current_version_of_every_eval(suite):
    new = against_reference(later(8, "new", days=1), suite=suite)
    old, new = board(against_reference(measured("old")), new).endpoints
    assert (old.ratio, old.index, old.verdict, old.history) == (None, None, "none", ())
    assert (old.evals["facts"].verdict, old.evals["exam"].score) == ("within", None)
    assert new.ratio.value == 1


def test_an_endpoint_with_nothing_current_is_named():
    hotter = replace(SUITE, sampling={"temperature": 1.0})
    new = against_reference(later(8, "new", days=1), suite=hotter)
    summary = board(against_reference(measured("old")), new)
    assert [row.name for row in summary.endpoints] == ["new"]
    assert "No result of the current suite: old." in summary.remarks


def test_a_later_smoke_check_does_not_displace_the_index():
    smoke = replace(SUITE, name="lite", role="smoke", evals=(replace(FACTS, fingerprint="x"),))
    index = against_reference(measured(), suite=replace(SUITE, role="index"))
    summary = board(index, against_reference(later(2, days=1), suite=smoke))
    assert (summary.suite.name, solved(summary.endpoints[0])["facts"]) == ("ours", 8)


def test_the_table_has_one_reference_and_the_history_each_runs_own():
    first = against_reference(measured(correct=8), build="b1")
    second = run(later(4, "other", days=2), reference=later(4, "reference", days=2))
    summary = board(first, second)
    staging, other = summary.endpoints
    assert (staging.ratio.value, other.ratio.value) == (pytest.approx(25 / 13), 1)
    assert [(past.build, past.ratio.value) for past in staging.history] == [("b1", 1)]
    assert any("measured more than once" in remark for remark in summary.remarks)


def test_a_later_reference_that_can_carry_no_verdict_is_passed_over():
    once = later(4, "reference", days=2)
    once = replace(once, repeats={"facts": 1, "exam": 1}, results=once.results[::3])
    [row] = board(against_reference(measured()), run(measured(), reference=once)).endpoints
    assert (row.verdict, row.ratio.value) == ("within", 1)


def unanswered(measurement):
    results = tuple(replace(result, outcome="skipped") for result in measurement.results)
    return replace(measurement, results=results, settings=None)


def test_a_later_result_with_no_verdict_does_not_displace_a_whole_one():
    once = later(4, days=2)
    once = replace(once, repeats={"facts": 1, "exam": 1}, results=once.results[::3])
    for partial in (once, unanswered(later(4, days=2))):
        [row] = board(against_reference(measured()), against_reference(partial)).endpoints
        assert (row.verdict, row.ratio.value, row.date) == ("within", 1, DAY)


def test_an_endpoint_that_never_answered_does_not_make_a_rehearsal_real():
    dead = unanswered(measured("dead"))
    summary = board(run(simulated(measured()), dead, reference=simulated(REFERENCE)))
    assert summary.simulated
    assert [row.verdict for row in summary.endpoints] == ["within", "none"]


def test_history_is_in_order_of_date():
    [row] = board(against_reference(later(3, days=2)), against_reference(measured())).endpoints
    assert [past.verdict for past in row.history] == ["within", "below"]


def test_old_results_are_due():
    runs = against_reference(measured("old"), later(8, "new", days=5))
    summary = board(runs, max_age_days=5)
    assert [row.due for row in (summary.reference, *summary.endpoints)] == [True, True, False]
    assert not board(runs, max_age_days=None).endpoints[0].due


def test_simulated_results_never_stand_beside_real_ones():
    rehearsal = run(simulated(later(2, days=1)), reference=simulated(later(4, "reference", days=1)))
    mixed = board(against_reference(measured()), rehearsal)
    assert (mixed.simulated, mixed.endpoints[0].ratio.value) == (False, 1)
    assert any("2 simulated results" in remark for remark in mixed.remarks)
    assert board(rehearsal).simulated


def test_with_no_reference_it_ranks_by_index_and_says_what_is_within_noise():
    rows = board(run(measured("low", 1), measured("top", 7), measured("next", 7), reference=None))
    ranks = {row.name: (row.rank.place, row.rank.level_with) for row in rows.endpoints}
    assert ranks == {"top": (1, ("next",)), "next": (2, ("top",)), "low": (3, ())}


@pytest.mark.parametrize(("second", "has_dropped"), [(7, False), (2, True)])
def test_an_endpoint_that_has_dropped_since_its_previous_run_is_marked(second, has_dropped):
    [row] = board(run(measured(), id=4), run(later(second, days=1), id=5)).endpoints
    assert bool(row.rank.dropped) == has_dropped
    assert {each.run_id for each in row.evals.values()} == {5}
