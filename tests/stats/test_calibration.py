"""A small version of benchmarks/calibration.py."""

from statistics import fmean

import pytest

from benchmarks import calibration as c

LOSSES = (c.NONE, c.UNIFORM_3, c.UNIFORM_5, c.UNIFORM_10, c.TOOLS_10)


def test_the_quick_gate_meets_its_targets_at_full_size():
    found = c.calibrate(c.V1_0, c.SPREADS["mixed"], LOSSES, runs=100, seed=1, check_stated=True)
    assert list(c.missed_targets(found)) == []
    assert found.rates(c.NONE)[0] <= 0.05
    stated = found.below[c.STATED]
    assert (fmean(stated.full), fmean(stated.quick)) == pytest.approx((0.8, 0.8), abs=0.12)


def test_false_alarms_stay_under_5_percent_on_a_small_suite():
    found = c.calibrate(c.SMALL, c.SPREADS["even"], [c.NONE], runs=300, seed=1)
    assert max(fmean(found.sound_fails.full), fmean(found.sound_fails.quick)) <= 0.05
