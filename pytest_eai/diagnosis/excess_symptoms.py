"""Symptoms that an endpoint shows more often than the reference does on the same tasks."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from pytest_eai.diagnosis.findings import Finding, how_often
from pytest_eai.diagnosis.limits import limit_remedy
from pytest_eai.diagnosis.symptoms import SYMPTOMS, Attempts, Symptom
from pytest_eai.records.attempt import AttemptKey, AttemptResult
from pytest_eai.records.settings import Settings
from pytest_eai.scoring.pairing import Pairing
from pytest_eai.stats.paired import Stratum, fewer_hits_p_value

# A dozen symptoms can come by chance, and together they must blame under 5% of sound endpoints.
_ALPHA = 0.003
# A small suite seldom reaches that. So less will do for a common symptom that the reference never
# shows: all three come together by chance in about 1% of runs, at the worst rate there is.
_ALPHA_UNSEEN = 0.051
_COMMON_SHARE = 0.05  # of an eval's attempts. With no reference to ask, that alone makes a note

_LOOPS_REMEDY = "Most of these are loops, which a higher limit would not end."


class _Task(NamedTuple):
    ours: Attempts
    theirs: Attempts


def excess_findings(
    pairings: Sequence[Pairing], truncated: Set[AttemptKey], settings: Settings | None
) -> Iterator[Finding]:
    """A truncated prompt, or an earlier symptom, may bring any other with it. So such attempts
    are no evidence for it."""
    tasks = [
        _Task(pairing.graded(task), pairing.graded_at_reference(task))
        for pairing in pairings
        for task in pairing.own.rows
    ]
    # A right answer seldom has a symptom, so one that chose its task would flatter the reference.
    unfair = {key for pairing in pairings for key in pairing.choosers} | set(truncated)
    explained: set[AttemptKey] = set()
    for symptom in SYMPTOMS:
        shown = [_showing(symptom, task) for task in tasks]
        attempts = [attempt for task in shown for attempt in task.ours]
        # A cut is worth its own note, with the count, even where a loop led to it.
        left_out = unfair if symptom.code == "output-cap" else unfair | explained
        if not attempts or not _is_fault(symptom, tasks, shown, left_out):
            continue
        at_reference = [attempt for task in shown for attempt in task.theirs]
        evidence = f"{symptom.phrase(attempts)} in {how_often(pairings, attempts, at_reference)}."
        found = Finding(
            symptom.code, evidence, symptom.remedy, attempts, at_reference, symptom.effect
        )
        if symptom.code == "output-cap":
            is_loops = _mostly(attempts, explained)
            remedy = _LOOPS_REMEDY if is_loops else limit_remedy(attempts, settings)
            found = replace(found, remedy=remedy or symptom.remedy)
        yield found
        explained |= {attempt.key for attempt in (*attempts, *at_reference)}


def _showing(symptom: Symptom, task: _Task) -> _Task:
    if symptom.needs_reference and not task.theirs:
        return _Task([], [])
    # Both sides are picked from at once, so that a rule that looks across attempts favours neither.
    picked = symptom.shown_by([*task.ours, *task.theirs]) if task.ours else []
    ours = {id(attempt) for attempt in task.ours} if picked else set()
    return _Task([a for a in picked if id(a) in ours], [a for a in picked if id(a) not in ours])


def _is_fault(
    symptom: Symptom, tasks: Sequence[_Task], shown: Sequence[_Task], left_out: Set[AttemptKey]
) -> bool:
    def kept(attempts: Attempts) -> list[AttemptResult]:
        return [attempt for attempt in attempts if attempt.key not in left_out]

    strata = []
    compared: list[AttemptResult] = []
    alone: list[AttemptResult] = []
    for task, showing in zip(tasks, shown, strict=True):
        if not (showing.ours or showing.theirs):
            continue
        ours, ours_showing = kept(task.ours), kept(showing.ours)
        if any(symptom.proves(attempt, task.theirs) for attempt in ours_showing):
            return True
        (compared if task.theirs else alone).extend(ours_showing)
        if ours and (theirs := len(kept(task.theirs))):
            free, free_there = len(ours) - len(ours_showing), theirs - len(kept(showing.theirs))
            strata.append(Stratum(free, len(ours), free_there, theirs))
    if _is_common(alone, tasks):
        return True
    unseen = all(stratum.reference_hits == stratum.reference_attempts for stratum in strata)
    alpha = _ALPHA_UNSEEN if unseen and _is_common(compared, tasks) else _ALPHA
    return fewer_hits_p_value(strata) <= alpha


def _is_common(attempts: Attempts, tasks: Sequence[_Task]) -> bool:
    graded = Counter(attempt.key.eval for task in tasks for attempt in task.ours)
    showing = Counter(attempt.key.eval for attempt in attempts)
    return any(count >= _COMMON_SHARE * graded[name] for name, count in showing.items())


def _mostly(attempts: Attempts, keys: Set[AttemptKey]) -> bool:
    return 2 * sum(attempt.key in keys for attempt in attempts) > len(attempts)
