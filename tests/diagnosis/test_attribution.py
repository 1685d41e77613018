"""A small version of benchmarks/attribution.py."""

import pytest

from benchmarks.attribution import FAULTS, QUIRKS, Trial, blamed_share, study
from benchmarks.attribution_runs import Lite

BY_SWITCH = {fault.switch: fault for fault in FAULTS}
CASES = [
    *([switch] for switch in BY_SWITCH),
    ["truncate_at", "tool_markup"],
    ["output_cap", "changed_types"],
    ["short_reasoning", "empty_answers"],
]


@pytest.fixture(scope="module")
def trial():
    return Trial(Lite(), seed=1)


@pytest.mark.parametrize("switches", CASES, ids="+".join)
def test_the_true_causes_lead_and_are_priced(trial, switches):
    case = study([trial], *(BY_SWITCH[switch] for switch in switches))
    assert case.leads == 1
    for price in case.prices:
        assert price.found == pytest.approx(price.true, abs=0.07)  # one run: luck is in it too


def test_a_model_with_quirks_is_seldom_blamed_on_a_sound_endpoint():
    assert blamed_share(Lite(tasks=4, repeats=3), runs=20, **QUIRKS) <= 0.05
