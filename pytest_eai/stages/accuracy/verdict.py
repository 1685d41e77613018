"""What a part of the sample says, and whether the test may end there."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from pytest_eai.records import false_alarms
from pytest_eai.records.run import GateRules, Measurement, Run
from pytest_eai.records.summary import Figure, Gate, Verdict
from pytest_eai.records.words import listed, of_the_reference
from pytest_eai.scoring.comparison import (
    Comparison,
    blend_all,
    eval_summary,
    obstacles_of,
    why_no_verdict,
)
from pytest_eai.scoring.eval_results import EvalResults
from pytest_eai.scoring.gate import FLOOR, decide
from pytest_eai.scoring.pairing import Pairing
from pytest_eai.stages.accuracy.broken import BrokenReplies
from pytest_eai.stages.accuracy.power import RULED_OUT
from pytest_eai.stats import checkpoints
from pytest_eai.stats.checkpoints import Strata
from pytest_eai.stats.intervals import Z_95, is_under, verdict_of
from pytest_eai.stats.paired import Stratum


class Standard(NamedTuple):
    """What a run's paired test is held to."""

    alpha: float  # the share of sound endpoints in which it may find a loss
    floor: float  # with no margin, a pass has to rule out a ratio under this
    is_strict: bool  # broken replies, and an interval that leaves out 100%, stop a pass
    gives_p_value: bool = False


_GATES_FLOOR = 1 - RULED_OUT
# --eai-quick has no scan, and drift does not gate it. Its sample is too small for a higher floor.
_QUICK_ALPHA = false_alarms.LOSS + false_alarms.SCAN + false_alarms.DRIFT
STANDARDS = {  # by check and edition
    ("gate", 1): Standard(0.03, FLOOR, is_strict=False),
    ("gate", 2): Standard(false_alarms.LOSS, _GATES_FLOOR, is_strict=True),
    ("quick", 1): Standard(0.05, FLOOR, is_strict=False),
    ("quick", 2): Standard(_QUICK_ALPHA, FLOOR, is_strict=True, gives_p_value=True),
}

# The rest of that share is for the runs whose interval is still over 100% at the last look.
_ABOVE_EARLY = false_alarms.ABOVE / 6
# A pass waits for one of these, so that a fault in a few replies has had the chance to show.
SHARE_TO_PASS, _ATTEMPTS_TO_PASS = 0.5, 600

_THE_TEST_DECIDES = "The interval reaches 100%, but comparing task by task shows the loss."
_LOSS_IS_UNCONFIRMED = (
    "the interval is under 100%, but the task-by-task test does not confirm a loss."
)
_SUSPECT_THE_REFERENCE = (
    "That often means a broken reference, which hides real losses: check it, or pass "
    "--eai-allow-above."
)


def standard_of(run: Run) -> Standard:
    return STANDARDS[run.method, run.rules.edition]


class Ruling(NamedTuple):
    verdict: Verdict
    gate: Gate
    reason: str | None
    is_final: bool  # the rest of the sample is not needed


@dataclass(frozen=True)
class Look:
    """The test's rules, on the counts of a beginning of the sample."""

    evals: Sequence[Strata]
    broken: Sequence[Strata]  # for each kind of broken reply, the replies that are free of it
    share: float
    standard: Standard
    rules: GateRules

    @cached_property
    def reading(self) -> checkpoints.Reading:
        return checkpoints.read(self.evals, self.share or 1.0, self.standard.alpha)

    @cached_property
    def ratios(self) -> list[Figure | None]:
        return checkpoints.ratios(self.evals, cautious=self.standard.is_strict)

    @cached_property
    def _excess(self) -> checkpoints.Excess:
        return checkpoints.excess(self.broken, self.share or 1.0, false_alarms.BROKEN_REPLIES)

    def verdict(self, ratio: Figure | None, is_below: bool) -> Verdict:
        """The test is sharper than the interval, so a loss that it finds comes first."""
        if is_below:
            return "below"
        return verdict_of(ratio) if ratio and self.standard.is_strict else "within"

    def ruling(self, ratio: Figure, more_power: str, fault: Callable[[int], str]) -> Ruling:
        """Decides on the composite `ratio`. `fault` names a kind of broken reply by its place."""
        verdict = self.verdict(ratio, self.reading.is_below)
        gate, reason = self._by_accuracy(verdict, ratio, more_power)
        if self._excess.kind is not None:
            broken = fault(self._excess.kind)
            return Ruling(verdict, "fail", f"{reason} {broken}" if gate == "fail" else broken, True)
        return Ruling(verdict, gate, reason, self.share >= 1 or self._may_end(verdict, gate, ratio))

    def _by_accuracy(
        self, verdict: Verdict, ratio: Figure, more_power: str
    ) -> tuple[Gate, str | None]:
        shown, is_proven = of_the_reference(ratio), self.reading.is_below
        gate, reason, _ = decide(
            "below" if is_proven else "within", ratio, self.rules, self.standard.floor
        )
        is_above = self.verdict(ratio, is_below=False) == "above"
        if is_above and gate != "fail" and not self.rules.allow_above:
            return "undecided", f"It is above the reference, at {shown}. {_SUSPECT_THE_REFERENCE}"
        if verdict == "below" and not is_proven and self.rules.margin is None:
            unconfirmed = f"At {shown}, {_LOSS_IS_UNCONFIRMED}"
            if is_under(ratio.low, _GATES_FLOOR):
                return "undecided", f"{unconfirmed} {more_power}"
            return "pass", f"{unconfirmed} A loss of {1 - _GATES_FLOOR:.0%} is ruled out."
        if gate == "undecided":
            return gate, f"{reason} {more_power}"
        if gate == "fail" and verdict_of(ratio) != "below":
            return gate, f"{reason} {_THE_TEST_DECIDES}"
        return gate, reason

    def _may_end(self, verdict: Verdict, gate: Gate, ratio: Figure) -> bool:
        """Whether what this look finds would hold, although there are many looks."""
        standard, has_margin = self.standard, self.rules.margin is not None
        if gate == "undecided":
            surely = checkpoints.widened(ratio, self.share, _ABOVE_EARLY)
            return not self.rules.allow_above and verdict == verdict_of(surely) == "above"
        if gate == "fail" and not has_margin:
            return True
        if has_margin or standard.is_strict:
            widened = checkpoints.widened(ratio, self.share)
            if decide("within", widened, self.rules, standard.floor).gate != gate:
                return False
        if gate == "pass" and standard.is_strict and not self._has_seen_enough_replies():
            return False
        return has_margin or self.reading.is_clear

    def _has_seen_enough_replies(self) -> bool:
        attempts = sum(n * each.attempts for strata in self.evals for each, n in strata.items())
        is_enough = self.share >= SHARE_TO_PASS or attempts >= _ATTEMPTS_TO_PASS
        return is_enough and not self._excess.is_suspect


def verdict_at(
    pairings: Sequence[Pairing], share: float, run: Run, endpoint: Measurement, more_power: str
) -> Comparison:
    """Compares both sides at one look. The result is `unfinished` if the sample has to go on."""
    standard = standard_of(run)
    broken = BrokenReplies(pairings if standard.is_strict else (), is_hosted=endpoint.hosted)
    look = Look([_strata(each) for each in pairings], broken.strata(), share, standard, run.rules)
    evals = {
        pairing.own.info.name: eval_summary(
            pairing,
            score_of(pairing.own),
            ratio,
            look.verdict(ratio, is_below),
            why_no_verdict([pairing], obstacles_of(pairing), partial=False),
        )
        for pairing, ratio, is_below in zip(
            pairings, look.ratios, look.reading.evals_below, strict=True
        )
    }
    score = blend_all(pairings, [summary.score for summary in evals.values()])
    ratio = blend_all(pairings, look.ratios)
    obstacles = [found for pairing in pairings for found in obstacles_of(pairing)]
    reason = why_no_verdict(pairings, obstacles, partial=False)
    if unreached := [pairing.own.info.name for pairing in pairings if not pairing.own.rows]:
        reason = f"The sample did not reach {listed(unreached)}. {more_power}"
    if reason or ratio is None:
        found = Comparison(pairings, evals, "none", "undecided", reason, score, ratio)
        return replace(found, unfinished=True) if share < 1 else found

    verdict, gate, reason, is_final = look.ruling(ratio, more_power, broken.fault)
    detectable = checkpoints.detectable_loss(look.evals, share, standard.alpha)
    # Scaled up for the run's other tests, so that it is compared with the usual 5%.
    p_value = min(1.0, look.reading.p_value * false_alarms.TOTAL / standard.alpha)
    return Comparison(
        *(pairings, evals, verdict, gate, reason, score, ratio, detectable),
        p_value=p_value if standard.gives_p_value else None,
        unfinished=not is_final,
    )


def score_of(scored: EvalResults) -> Figure | None:
    """Gives an eval's score. Its interval takes each task for one draw, however often repeated."""
    rates = [tally.rate for tally in scored.tallies.values() if tally.of]
    if not rates:
        return None
    score = fmean(rates)
    cautious = (sum(rates) + 2) / (len(rates) + 4)  # so that no misses do not look certain
    return Figure(score, Z_95 * math.sqrt(cautious * (1 - cautious) / len(rates)))


def _strata(pairing: Pairing) -> Strata:
    theirs = pairing.reference.tallies if pairing.reference else {}
    return Counter(Stratum(*pairing.own.tallies[task], *theirs[task]) for task in pairing.baselines)
