"""The JUnit cases that carry verdicts. pytest writes them, beside one case for each attempt."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_eai.records.probes import ProbedEndpoint, ProbeResult
from pytest_eai.records.run import REFERENCE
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
            name=_verdict_name(endpoint.name),
            status=_STATUSES[endpoint.gate],
            message="\n".join(map(one_line, _story(summary, endpoint))),
            properties=_as_properties(_figures(summary, endpoint)),
        )
        for endpoint in summary.endpoints
    ]


def _verdict_name(endpoint: str) -> str:
    return f"verdict[{one_line(endpoint)}]"


def _story(summary: Summary, endpoint: EndpointSummary) -> Iterable[str]:
    outcome = _OUTCOMES[endpoint.gate].format("gate")
    simulated = " (simulated)" if summary.simulated else ""
    yield f"{endpoint.name}{simulated} {outcome}: {wording.standing(summary, endpoint)}."
    yield wording.headline(summary)
    for name, result in endpoint.evals.items():
        compared = f", {numbers.ratio(result.ratio)} of the reference" if result.ratio else ""
        verdict = wording.VERDICTS[result.verdict]
        yield f"{name}: score {numbers.score(result.score)}{compared}, {verdict}"
    for detail in details.findings(summary, endpoint) + details.circumstances(summary, endpoint):
        attempts = f" (eai show: {', '.join(detail.attempts)})" if detail.attempts else ""
        yield f"{detail.label}: {detail.text}{attempts}"
    if reference := summary.reference:
        yield f"reference: {wording.standing(summary, reference)}"
        for detail in details.circumstances(summary, reference):
            yield f"reference {detail.label}: {detail.text}"
    yield from wording.run_remarks(summary)


def _figures(summary: Summary, endpoint: EndpointSummary) -> dict[str, object]:
    """Unrounded fractions, under the JSON report's names."""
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
        **numbers.unrounded("drift", endpoint.drift.distance if endpoint.drift else None),
        "p_value": endpoint.p_value,
        "detectable_loss": endpoint.detectable_loss,
        "notes": ",".join(note.code for note in details.notes(endpoint)) or None,
        **{f"gap.{part.cause}": part.loss for part in endpoint.gap},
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


def preflight_gate(checks: ProbedEndpoint) -> Gate:
    statuses = {check.status for check in checks.checks}
    if not checks.gated:
        return "off"
    if "failed" in statuses:
        return "fail"
    return "pass" if "passed" in statuses and "unmeasured" not in statuses else "undecided"


def preflight_cases(results: Sequence[ProbedEndpoint]) -> list[Case]:
    cases = []
    for endpoint in results:
        cases += [_check_case(endpoint, check) for check in endpoint.checks]
        if endpoint.name != REFERENCE:
            cases.append(_preflight_verdict(endpoint))
    return cases


def _check_case(endpoint: ProbedEndpoint, check: ProbeResult) -> Case:
    # Only a verdict may fail. A failed check is skipped, so that CI never shows it green.
    return Case(
        name=one_line(f"preflight[{endpoint.name}/{check.name}]"),
        status="passed" if check.status == "passed" else "skipped",
        message=one_line(f"{check.status}: {check.detail}"),
        properties=_as_properties(
            {
                "endpoint": endpoint.name,
                "check": check.name,
                "outcome": check.status,
                "detail": check.detail,
                "simulated": endpoint.simulated,
            }
        ),
        seconds=check.seconds,
    )


def _preflight_verdict(endpoint: ProbedEndpoint) -> Case:
    gate = preflight_gate(endpoint)
    outcome = _OUTCOMES[gate].format("preflight")
    lines = [one_line(f"{endpoint.name} {outcome}: {wording.check_tally(endpoint)}.")]
    for check in endpoint.checks:
        if check.status in ("failed", "unmeasured"):
            lines.append(one_line(f"{check.name} {check.status}: {check.detail}"))
            if check.curl:
                lines.append(printable(check.curl))
    properties = {
        "endpoint": endpoint.name,
        "method": "preflight",
        "gate": gate,
        "simulated": endpoint.simulated,
        **{f"check.{check.name}": check.status for check in endpoint.checks},
    }
    return Case(
        _verdict_name(endpoint.name), _STATUSES[gate], "\n".join(lines), _as_properties(properties)
    )
