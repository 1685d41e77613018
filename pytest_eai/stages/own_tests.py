"""What the user's own tests, which ask through the fixtures, add to an endpoint's verdict."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from pytest_eai.records.probes import ProbeResult
from pytest_eai.records.run import Measurement, Run
from pytest_eai.records.summary import Gate, Note, Stage
from pytest_eai.records.words import counted, sentence
from pytest_eai.scoring.comparison import Comparison


def results(endpoint: Measurement) -> tuple[ProbeResult, ...]:
    return endpoint.tests.results if endpoint.tests else ()


def failed(endpoint: Measurement) -> list[ProbeResult]:
    return [test for test in results(endpoint) if test.status == "failed"]


def counted_in(found: Comparison, run: Run, endpoint: Measurement) -> Comparison:
    """Fails an endpoint that failed a test, and withholds a pass while one is not measured."""
    statuses = [test.status for test in results(endpoint)]
    gate: Gate = "pass"
    if failures := statuses.count("failed"):
        gate, words = "fail", f"It fails {counted(failures, 'test')} of your own."
        if found.gate != "fail":
            found = replace(found, gate=gate, reason=words, repeats_needed=None, tokens_needed=None)
        if found.stages or _is_all_that_was_selected(run, endpoint):  # nothing is left to send
            found = replace(found, unfinished=False)
    elif missed := next((test for test in results(endpoint) if test.status == "unmeasured"), None):
        gate, words = "undecided", sentence(f"{missed.name} was not measured: {missed.detail}")
        if found.gate == "pass" or _is_all_that_was_selected(run, endpoint):
            found = replace(found, gate=gate, reason=f"Your test {words}")
        found = replace(found, unfinished=True) if found.gate == gate else found
    elif "passed" in statuses and _is_all_that_was_selected(run, endpoint):
        found = replace(found, gate="pass", reason=None, unfinished=False)
    if found.stages and any(map(results, (endpoint, *run.endpoints))):
        is_run = set(statuses) - {"skipped"}
        found = replace(
            found, stages=(Stage("own tests", gate if is_run else "not run"), *found.stages)
        )
    return found


def notes(endpoint: Measurement) -> tuple[Note, ...]:
    findings = (finding for test in results(endpoint) for finding in test.findings)
    return tuple(Note("own-test", f.text, examples=f.examples, status=f.status) for f in findings)


def remarks(endpoint: Measurement) -> Iterator[str]:
    reasons = Counter(test.detail for test in results(endpoint) if test.status == "skipped")
    for reason, tests in reasons.items():
        yield sentence(f"Skipped {counted(tests, 'test')} of your own: {reason}")


def _is_all_that_was_selected(run: Run, endpoint: Measurement) -> bool:
    """Tells whether -k left a scan no probe of its own, so that the tests alone decide."""
    is_a_scan = run.method in ("scan", "preflight") and run.narrowed
    return is_a_scan and not (endpoint.probes or endpoint.stopped or run.unfinished)
