"""What --eai-preflight prints: a row for each check, and a command for each failure."""

from collections.abc import Sequence

from rich.text import Text

from pytest_eai.records.probes import ProbedEndpoint, ProbeResult
from pytest_eai.report import wording
from pytest_eai.report.junit import preflight_gate
from pytest_eai.report.screen import GATE_STYLES, Screen

_STATUS_STYLES = {
    "passed": "green",
    "failed": "bold red",
    "excused": "yellow",
    "unmeasured": "bold yellow",
    "skipped": "dim",
}
_STATUS_WIDTH = max(map(len, _STATUS_STYLES))


def preflight_report(
    results: Sequence[ProbedEndpoint], *, color: bool, encoding: str | None = None
) -> str:
    screen = Screen(color=color, encoding=encoding)
    for endpoint in results:
        _endpoint(screen, endpoint)
        screen.blank()
    statuses = {check.status for endpoint in results for check in endpoint.checks}
    if "excused" in statuses:
        screen.paragraph(screen.text("An excused check fails at the reference too."))
    if any(endpoint.simulated for endpoint in results):
        screen.paragraph(screen.text(wording.SIMULATED))
    return str(screen)


def _endpoint(screen: Screen, endpoint: ProbedEndpoint) -> None:
    heading = [screen.text(f"Preflight of {endpoint.name}:", "bold")]
    if (gate := preflight_gate(endpoint)) != "off":
        heading.append(screen.text(f"{wording.GATES[gate]},", GATE_STYLES[gate]))
    screen.paragraph(*heading, screen.text(wording.check_tally(endpoint)))
    rows = [_row(screen, check) for check in endpoint.checks]
    if endpoint.settings:
        settings = wording.pairs(endpoint.settings)
        rows.append((screen.text("settings", "dim"), screen.text(settings, "dim")))
    screen.labelled(rows, _STATUS_WIDTH)
    for check in endpoint.checks:
        if check.curl and check.status in ("failed", "unmeasured"):
            screen.blank()
            screen.paragraph(screen.text(f"To reproduce {check.name}:"))
            screen.unwrapped(check.curl)


def _row(screen: Screen, check: ProbeResult) -> tuple[Text, Text]:
    parts = [screen.text(check.name, "bold"), screen.text(check.detail)]
    body = Text(": ").join(part for part in parts if part)
    return screen.text(check.status, _STATUS_STYLES[check.status]), body
