"""Counts each kind of broken reply, such as leaked markup, on both sides and task by task."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_eai.diagnosis.findings import how_often
from pytest_eai.diagnosis.symptoms import SYMPTOMS, Attempts, Symptom
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.faults import remedy_for, remedy_for_customer
from pytest_eai.scoring.pairing import Pairing
from pytest_eai.stats.checkpoints import Strata
from pytest_eai.stats.paired import Stratum

Sides = tuple[Attempts, Attempts]  # one task's, at the endpoint and at the reference


@dataclass(frozen=True)
class _Kind:
    symptom: Symptom
    ours: Attempts
    theirs: Attempts


class BrokenReplies:
    def __init__(self, pairings: Sequence[Pairing], *, is_hosted: bool) -> None:
        self._is_hosted = is_hosted
        self._pairings = pairings
        self._tasks = {
            (pairing.own.info.name, task): sides
            for pairing in pairings
            for task in pairing.own.rows
            if all(sides := _read_alike(pairing.graded(task), pairing.graded_at_reference(task)))
        }
        self._kinds = list(self._kinds_seen())

    def strata(self) -> list[Strata]:
        """Gives the replies that are free of each kind, and of all kinds, as a test's hits."""
        each = [self._free_of([kind]) for kind in self._kinds]
        return [*each, self._free_of(self._kinds)] if len(each) > 1 else each

    def fault(self, position: int) -> str:
        """Names the fault behind one of `strata`, with its remedy."""
        kinds = self._kinds[position : position + 1] or self._kinds
        worst = max(kinds, key=self._excess)
        symptom, found = worst.symptom, how_often(self._pairings, worst.ours, worst.theirs)
        remedy = (remedy_for_customer if self._is_hosted else remedy_for)(
            symptom.code, symptom.sign
        )
        return f"{symptom.phrase(worst.ours)} in {found}, a significant excess. {remedy}"

    def _kinds_seen(self) -> Iterator[_Kind]:
        both = [[*ours, *theirs] for ours, theirs in self._tasks.values()]
        own = {id(attempt) for ours, _ in self._tasks.values() for attempt in ours}
        for symptom in SYMPTOMS:
            if symptom.effect == "none":
                continue
            # Both sides are picked from at once, so a rule across attempts favours neither.
            if shown := [attempt for task in both for attempt in symptom.shown_by(task)]:
                ours = [attempt for attempt in shown if id(attempt) in own]
                yield _Kind(symptom, ours, [each for each in shown if id(each) not in own])

    def _free_of(self, kinds: Sequence[_Kind]) -> Strata:
        shown = {id(each): each for kind in kinds for each in (*kind.ours, *kind.theirs)}

        def free(attempts: Attempts) -> tuple[int, int]:
            return sum(id(attempt) not in shown for attempt in attempts), len(attempts)

        tasks = (self._tasks[task] for task in {_task_of(each) for each in shown.values()})
        return Counter(Stratum(*free(ours), *free(theirs)) for ours, theirs in tasks)

    def _excess(self, kind: _Kind) -> float:
        return sum(
            tasks * (ours * their_free / theirs - free)
            for (free, ours, their_free, theirs), tasks in self._free_of([kind]).items()
        )


def _task_of(attempt: AttemptResult) -> tuple[str, str]:
    return attempt.key.eval, attempt.key.task


def _read_alike(ours: Attempts, theirs: Attempts) -> Sides:
    """Leaves out stray text where the reference, an older saved one, was not read for it."""
    if any(each.evidence.stray is None and each.cause is None for each in theirs):
        ours = [replace(each, evidence=replace(each.evidence, stray=None)) for each in ours]
    return ours, theirs
