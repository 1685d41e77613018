"""From one endpoint's attempts to its notes, and to what each fault costs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_eai.diagnosis.attribution import split_gap
from pytest_eai.diagnosis.effort import effort_finding
from pytest_eai.diagnosis.excess_symptoms import excess_findings
from pytest_eai.diagnosis.findings import Finding, how_often
from pytest_eai.diagnosis.replicas import replica_finding
from pytest_eai.diagnosis.truncation import truncation_finding
from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.faults import NoteCode, remedy_for_customer
from pytest_eai.records.run import Measurement
from pytest_eai.records.settings import Fallback
from pytest_eai.records.summary import DriftSummary, Figure, GapPart, Note
from pytest_eai.records.words import commonest, counted, listed, sentence
from pytest_eai.scoring.pairing import Pairing

_EXAMPLES = 3


def diagnose(
    measurement: Measurement,
    pairings: Sequence[Pairing],
    ratio: Figure | None,
    drift: DriftSummary | None = None,
) -> tuple[tuple[Note, ...], tuple[GapPart, ...]]:
    """Gives the notes, the costliest first, and the gap by cause. Prices need a ratio."""
    findings = _findings(measurement, pairings)
    if measurement.hosted:
        findings = [replace(f, advice=remedy_for_customer(f.code, f.sign)) for f in findings]
    gap = split_gap(findings, pairings, ratio.value) if ratio else ()
    costs = {part.cause: part.loss for part in gap}
    by_code: dict[NoteCode, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_code[finding.code].append(finding)
    notes = [
        Note(code, _text(found, costs.get(code, 0.0) if gap else None), _examples(found, pairings))
        for code, found in sorted(by_code.items(), key=lambda entry: -costs.get(entry[0], 0.0))
    ]
    notes += drift.notes if drift else ()
    if measurement.note:
        notes.append(Note("user", measurement.note))
    return tuple(notes), gap


def _findings(measurement: Measurement, pairings: Sequence[Pairing]) -> list[Finding]:
    """Lists the findings in the order in which they claim attempts: what surely loses an answer
    comes before what only makes that likelier."""
    difficulty = measurement.difficulty
    truncation = truncation_finding(pairings, difficulty.longest_prompt if difficulty else None)
    truncated = {attempt.key for attempt in truncation.attempts} if truncation else set()
    symptoms = list(excess_findings(pairings, truncated, measurement.settings))
    # A cut reply still shows how much the model would write, up to the cap.
    altering = [found for found in symptoms if found.code != "output-cap"]
    altered = {attempt.key for found in altering for attempt in found.attempts}
    effort = effort_finding(pairings, truncated | altered)
    told = truncated | {attempt.key for found in symptoms for attempt in found.attempts}
    return [
        *_error_findings(measurement, pairings),
        *symptoms,
        *filter(None, (truncation, effort, replica_finding(pairings, told))),
        *_copy_findings(pairings),
        *_setting_findings(measurement, pairings),
    ]


def _error_findings(measurement: Measurement, pairings: Sequence[Pairing]) -> Iterator[Finding]:
    errored = [r for pairing in pairings for r in pairing.own.results if r.outcome == "errored"]
    if errored:
        usual = sentence(commonest(result.problem or result.cause or "" for result in errored))
        yield Finding(
            "errors",
            f"{counted(len(errored), 'attempt')} got no usable reply: "
            f"{how_often(pairings, errored, None)}." + (f" Most often: {usual}" if usual else ""),
            errored,
            sign=commonest(result.cause or "" for result in errored),
        )
    if measurement.given_up:
        yield Finding("errors", sentence(f"Nothing more was sent to it: {measurement.stopped}"))


def _copy_findings(pairings: Sequence[Pairing]) -> Iterator[Finding]:
    """Finds long replies that repeat word for word. A few do where a task leaves little choice."""
    cached = [pairing.own for pairing in pairings if _copies_stand_out(pairing)]
    if cached:
        counts = (f"{len(s.copies):,} of {s.long_replies:,} in {s.info.name}" for s in cached)
        yield Finding(
            "identical-repeats",
            f"Long replies are word for word the same from repeat to repeat: {listed(counts)}.",
            [attempt for scored in cached for attempt in scored.copies],
            effect="none",
        )


def _setting_findings(measurement: Measurement, pairings: Sequence[Pairing]) -> Iterator[Finding]:
    fallbacks = measurement.settings.fallbacks if measurement.settings else ()
    for fallback in fallbacks:
        is_stream = fallback.setting == "streaming"
        yield Finding("no-streaming" if is_stream else "parameter-fallback", _refusal(fallback))
    whole = [r for p in pairings for r in p.own.results if "unstreamed" in r.evidence.signs]
    if whole:
        evidence = f"A whole reply comes instead of a stream in {how_often(pairings, whole, None)}."
        yield Finding("no-streaming", evidence, whole, effect="none")


def _copies_stand_out(pairing: Pairing) -> bool:
    scored, reference = pairing.own, pairing.reference
    if scored.mostly_copies:
        return True
    usual = len(reference.copies) / max(1, reference.long_replies) if reference else 0
    return len(scored.copies) >= max(6, (2 * usual + 0.1) * scored.long_replies)


def _refusal(fallback: Fallback) -> str:
    words = f' ("{fallback.refusal.rstrip(".")}")' if fallback.refusal else ""
    change = f"{fallback.used} instead of {fallback.wanted}"
    return f'After a refusal{words}, the setting "{fallback.setting}" is {change}.'


def _text(findings: Sequence[Finding], cost: float | None) -> str:
    parts = [finding.evidence for finding in findings]
    if cost is not None and any(found.effect != "none" and found.attempts for found in findings):
        points = round(100 * cost)
        parts.append(
            f"This costs about {counted(points, 'point')}."
            if points
            else "This costs under a point."
        )
    parts += dict.fromkeys(finding.remedy for finding in findings if finding.remedy)
    return " ".join(parts)


def _examples(findings: Sequence[Finding], pairings: Sequence[Pairing]) -> tuple[str, ...]:
    """Picks the most telling attempts, each of another task: lost here, solved at the reference."""
    baselines = {pairing.own.info.name: pairing.baselines for pairing in pairings}

    def how_telling(attempt: AttemptResult) -> tuple[bool, float]:
        baseline = baselines[attempt.key.eval].get(attempt.key.task)
        return attempt.outcome != "correct", baseline or 0.0

    attempts = [attempt for finding in findings for attempt in finding.attempts]
    by_task: dict[tuple[str, str], str] = {}
    for attempt in sorted(attempts, key=how_telling, reverse=True):
        by_task.setdefault((attempt.key.eval, attempt.key.task), str(attempt.key))
    return tuple(by_task.values())[:_EXAMPLES]
