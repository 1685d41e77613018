"""The JUnit cases of verdicts and probes. pytest writes them, beside one case for each attempt."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pytest_eai.records.probes import ProbeResult
from pytest_eai.records.summary import EndpointSummary, Gate, Summary
from pytest_eai.report import details, numbers, wording
from pytest_eai.report.text import one_line, printable

CaseOutcome = Literal["passed", "failure", "error", "skipped"]

_STATUSES: dict[Gate, CaseOutcome] = {
    "pass": "passed",
    "fail": "failure",
    "undecided": "error",
    "off": "passed",
}
_PROBE_STATUSES: dict[str, CaseOutcome] = {
    "passed": "passed",
    "failed": "failure",
    "unmeasured": "error",
}
_OUTCOMES: dict[Gate, str] = {
    "pass": "passes the {}",
    "fail": "fails the {}",
    "undecided": "leaves the {} undecided",
    "off": "is not gated",
}


@dataclass(frozen=True)
class Case:
    name: str
    status: CaseOutcome
    message: str  # its first line can stand alone
    properties: dict[str, str]
    seconds: float = 0


def verdict_cases(summary: Summary) -> list[Case]:
    return [
        Case(
            name=f"verdict[{one_line(endpoint.name)}]",
            status=_STATUSES[endpoint.gate],
            message=_message(summary, endpoint),
            properties=_as_properties(_figures(summary, endpoint)),
        )
        for endpoint in summary.endpoints
    ]


def _message(summary: Summary, endpoint: EndpointSummary) -> str:
    first, *rest = map(one_line, _story(summary, endpoint))
    probes = (_told(p, f"{p.name} {p.status}") for p in details.missed_probes(endpoint))
    return "\n".join([first, *probes, *rest])


def _told(probe: ProbeResult, label: str) -> str:
    """Gives a probe's detail on one line, and under it any command that reproduces it."""
    line = one_line(f"{label}: {probe.detail}")
    return f"{line}\n{printable(probe.curl)}" if probe.curl else line


def _story(summary: Summary, endpoint: EndpointSummary) -> Iterable[str]:
    outcome = _OUTCOMES[endpoint.gate].format(
        "gate" if wording.shows_scores(summary) or not endpoint.probes else summary.method
    )
    simulated = " (simulated)" if summary.simulated else ""
    yield f"{endpoint.name}{simulated} {outcome}: {wording.standing(summary, endpoint)}."
    yield wording.headline(summary)
    for name, result in endpoint.evals.items():
        compared = f", {numbers.ratio(result.ratio)} of the reference" if result.ratio else ""
        verdict = wording.VERDICTS[result.verdict]
        yield f"{name}: score {numbers.score(result.score)}{compared}, {verdict}"
    for detail in details.findings(summary, endpoint) + details.circumstances(summary, endpoint):
        if detail.text:
            yield f"{detail.label}: {detail.text}"
        yield from (wording.command(summary, "show", each) for each in detail.attempts)
    if reference := summary.reference:
        yield f"reference: {wording.standing(summary, reference)}"
        for detail in details.circumstances(summary, reference):
            yield f"reference {detail.label}: {detail.text}"
    yield from wording.run_remarks(summary)


def _figures(summary: Summary, endpoint: EndpointSummary) -> dict[str, object]:
    """Unrounded fractions, under the JSON report's names."""
    drift = endpoint.drift
    figures: dict[str, object] = {
        "model": summary.model,
        "endpoint": endpoint.name,
        "suite": summary.suite.name,
        "suite_version": summary.suite.version,
        "fingerprint": summary.suite.fingerprint,
        "method": summary.method,
        "simulated": summary.simulated,
        "build": summary.build,
        "date": numbers.day(endpoint.date),
        "verdict": endpoint.verdict,
        "gate": endpoint.gate,
        "reason": endpoint.reason,
        **numbers.unrounded("index", endpoint.index),
        **numbers.unrounded("ratio", endpoint.ratio),
        **numbers.unrounded("drift", drift.distance if drift else None),
        **numbers.unrounded("loss_change", drift.loss.change if drift and drift.loss else None),
        "p_value": endpoint.p_value,
        "detectable_loss": endpoint.detectable_loss,
        "notes": ",".join(note.code for note in details.notes(endpoint)) or None,
        **{f"gap.{part.cause}": part.loss for part in endpoint.gap},
        **{f"check.{probe.name}": probe.status for probe in endpoint.probes},
    }
    for name, result in endpoint.evals.items():
        figures |= {
            **numbers.unrounded(f"{name}.score", result.score),
            **numbers.unrounded(f"{name}.ratio", result.ratio),
            f"{name}.verdict": result.verdict,
            f"{name}.repeats": result.repeats,
            f"{name}.errored": result.errored,
        }
    return figures


def _as_properties(values: dict[str, object]) -> dict[str, str]:
    return {
        one_line(name): str(value).lower() if isinstance(value, bool) else one_line(str(value))
        for name, value in values.items()
        if value is not None
    }


def probe_case(summary: Summary, name: str, probe_name: str) -> Case:
    """Makes the case of one probe at one endpoint. Only a gated endpoint's may fail, and only one
    that passed is shown green."""
    (endpoint,) = (e for e in (summary.reference, *summary.endpoints) if e and e.name == name)
    unsent = ProbeResult(probe_name, "unmeasured", endpoint.stopped or "It was not sent.")
    probe = next((each for each in endpoint.probes if each.name == probe_name), unsent)
    status = _PROBE_STATUSES.get(probe.status, "skipped")
    if status != "passed" and endpoint.gate == "off":
        status = "skipped"
    return Case(
        name=one_line(f"probe[{name}/{probe_name}]"),
        status=status,
        message=_told(probe, probe.status),
        properties=_as_properties(
            {
                "endpoint": name,
                "check": probe.name,
                "outcome": probe.status,
                "detail": probe.detail,
                "simulated": endpoint.simulated,
            }
        ),
        seconds=probe.seconds,
    )
