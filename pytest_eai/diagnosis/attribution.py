"""The gap to the reference, split by cause."""

import math
from collections import defaultdict
from collections.abc import Sequence

from pytest_eai.diagnosis.findings import Finding
from pytest_eai.diagnosis.pairing import Pairing
from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.records.summary import GapPart, NoteCode


def split_gap(
    findings: Sequence[Finding], pairings: Sequence[Pairing], ratio: float
) -> tuple[GapPart, ...]:
    """Every attempt falls short of the reference's rate on its task by some amount, negative if it
    is right, and those amounts add up to the gap. The first finding that holds an attempt takes its
    amount, less what the same symptom costs the reference."""
    ledger = _Ledger(pairings)
    losses: dict[NoteCode, float] = defaultdict(float)
    for finding in findings:
        if finding.costs:
            losses[finding.code] += ledger.claim(finding.attempts, at_reference=False)
            losses[finding.code] -= ledger.claim(finding.at_reference, at_reference=True)
    parts = [GapPart(code, loss) for code, loss in losses.items() if loss > 1e-9]
    parts.sort(key=lambda part: -part.loss)
    return (*parts, GapPart("unexplained", 1 - ratio - math.fsum(part.loss for part in parts)))


class _Ledger:
    def __init__(self, pairings: Sequence[Pairing]) -> None:
        self._pairings = {pairing.sheet.info.name: pairing for pairing in pairings}
        total_weight = sum(pairing.sheet.info.weight for pairing in pairings)
        # What one task is worth, in the composite.
        self._worth = {
            name: pairing.sheet.info.weight
            / total_weight
            / math.fsum(baseline.expected for baseline in pairing.baselines.values())
            for name, pairing in self._pairings.items()
        }
        self._claimed: set[tuple[AttemptKey, bool]] = set()

    def claim(self, attempts: Sequence[AttemptResult], *, at_reference: bool) -> float:
        fresh = [a for a in attempts if (a.key, at_reference) not in self._claimed]
        self._claimed.update((attempt.key, at_reference) for attempt in fresh)
        return math.fsum(self._shortfall(attempt, at_reference) for attempt in fresh)

    def _shortfall(self, attempt: AttemptResult, at_reference: bool) -> float:
        name, task = attempt.key.eval, attempt.key.task
        pairing = self._pairings[name]
        sheet = pairing.reference if at_reference else pairing.sheet
        if sheet is None or task not in pairing.baselines:
            return 0.0
        expected, credit = pairing.baselines[task]
        got = credit if attempt.outcome == "correct" else 0.0
        return self._worth[name] * (expected - got) / sheet.tallies[task].of
