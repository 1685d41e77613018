import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_eai.records.summary import Figure
from pytest_eai.stats.intervals import blend, mean_figure, ratio_figure, verdict_of

scores = st.lists(st.integers(0, 100).map(lambda n: n / 100), min_size=2, max_size=12)
figures = st.builds(Figure, st.floats(0, 2), st.floats(0, 1))


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (96.90, 106.90, "within"),
        (90.23, 100.07, "within"),
        (70.08, 79.58, "below"),
        (86.74, 107.28, "within"),
        (85.70, 100.10, "within"),
        (81.83, 99.85, "below"),
        (90, 100, "within"),
        (90, 99.9999, "below"),
        (100.0001, 110, "above"),
    ],
)
def test_published_composites_and_the_edges_get_their_verdicts(low, high, verdict):
    assert verdict_of(Figure((low + high) / 200, (high - low) / 200)) == verdict


def test_one_repeat_has_no_interval_and_no_verdict():
    ratio = ratio_figure(mean_figure([0.5]), mean_figure([0.4, 0.6]))
    assert ratio == Figure(1.0, None)
    assert blend([ratio, Figure(1.0, 0.1)], [1, 1]).half_width is None
    assert verdict_of(ratio) == "none"


def test_an_interval_is_never_clipped():
    assert mean_figure([0.9, 1.0]).high == pytest.approx(0.95 + 12.7062 * 0.05, abs=1e-4)


@given(scores, st.randoms())
def test_the_order_of_repeats_changes_nothing(values, random):
    assert mean_figure(random.sample(values, len(values))) == mean_figure(values)


@given(st.lists(st.tuples(figures, st.floats(0.01, 10)), min_size=1), st.floats(0.01, 100))
def test_scaling_the_weights_changes_nothing(parts, factor):
    values, weights = zip(*parts, strict=True)
    plain, scaled = blend(values, weights), blend(values, [w * factor for w in weights])
    assert (scaled.value, scaled.half_width) == pytest.approx((plain.value, plain.half_width))


@given(
    st.integers(1, 99),
    st.integers(2, 12),
    st.integers(2, 12),
    st.lists(st.floats(0.1, 9), min_size=1),
)
def test_float_noise_does_not_move_a_zero_width_interval_off_1(percent, ours, theirs, weights):
    ratio = ratio_figure(mean_figure([percent / 100] * ours), mean_figure([percent / 100] * theirs))
    assert verdict_of(blend([ratio] * len(weights), weights)) == "within"


@given(scores.filter(any))
def test_zero_scores(values):
    zero, other = mean_figure([0.0, 0.0]), mean_figure(values)
    assert ratio_figure(zero, other) == Figure(0.0, 0.0)
    assert ratio_figure(other, zero) is None
