"""What either method makes of one endpoint's evals."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_eai.diagnosis.pairing import Pairing
from pytest_eai.records.summary import EvalSummary, Figure, Gate, Verdict
from pytest_eai.scoring.fitness import Obstacle, explain, obstacles_in
from pytest_eai.scoring.slices import by_category, by_length
from pytest_eai.stats.intervals import blend

NO_REFERENCE = (
    "There is no reference to compare with. Name one in endpoints.yaml, or pass --eai-reference."
)
NARROWED = "The run was narrowed, and only the whole suite gives a verdict."


@dataclass(frozen=True)
class Comparison:
    pairings: Sequence[Pairing]
    evals: dict[str, EvalSummary]
    verdict: Verdict
    gate: Gate
    reason: str | None
    index: Figure | None = None
    ratio: Figure | None = None
    detectable_loss: float | None = None
    repeats_needed: dict[str, int] | None = None
    p_value: float | None = None


def obstacles_of(pairing: Pairing) -> list[Obstacle]:
    found = list(obstacles_in(pairing.sheet, needs_repeats=not pairing.selected))
    if pairing.reference and pairing.sheet.repeats:
        found += obstacles_in(pairing.reference)
    return found


def why_no_verdict(
    pairings: Sequence[Pairing], obstacles: Sequence[Obstacle], *, narrowed: bool
) -> str | None:
    if narrowed:
        # What narrowing left out needs no other explanation, unless the endpoint was given up.
        stopped = any(pairing.sheet.stopped for pairing in pairings)
        obvious = ("missing",) if stopped else ("missing", "skipped")
        obstacles = [obstacle for obstacle in obstacles if obstacle.kind not in obvious]
    alone = any(not (pairing.reference or pairing.sheet.is_reference) for pairing in pairings)
    parts = [NARROWED if narrowed else None, explain(obstacles), NO_REFERENCE if alone else None]
    return " ".join(filter(None, parts)) or None


def eval_summary(
    pairing: Pairing,
    score: Figure | None,
    ratio: Figure | None,
    verdict: Verdict,
    reason: str | None,
) -> EvalSummary:
    sheet = pairing.sheet
    return EvalSummary(
        score=score,
        ratio=ratio,
        verdict="none" if reason else verdict,
        reason=reason,
        repeats=sheet.repeats,
        errored=sheet.counts["errored"],
        outcomes={task: tuple(r.outcome for r in row) for task, row in sheet.rows.items()},
        date=max((result.ended for result in sheet.results if result.ended), default=None),
        by_category=by_category(pairing),
        by_length=by_length(pairing),
    )


def blend_all(pairings: Sequence[Pairing], figures: Sequence[Figure | None]) -> Figure | None:
    """None unless every eval has its figure."""
    present = [figure for figure in figures if figure]
    if not present or len(present) < len(figures):
        return None
    return blend(present, [pairing.sheet.info.weight for pairing in pairings])
