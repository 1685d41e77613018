"""The report that ends a run: the tables first, then each endpoint's details."""

from collections.abc import Iterator

from rich.text import Text

from pytest_eai.records.summary import EndpointSummary, Summary
from pytest_eai.report import details, wording
from pytest_eai.report.screen import GATE_STYLES, Screen
from pytest_eai.report.terminal_tables import Tables

LABEL_WIDTH = len("sensitivity")
ATTEMPTS_SHOWN = 2  # of a note's; the other reports have all
_STATUS_STYLES = {
    "passed": "green",
    "failed": "bold red",
    "warned": "yellow",
    "accepted": "yellow",
    "excused": "yellow",
    "unmeasured": "bold yellow",
    "skipped": "dim",
}


def terminal_report(summary: Summary, *, color: bool, encoding: str | None = None) -> str:
    """At most 100 columns wide, in characters that `encoding` (default: stdout's) can hold."""
    screen = Screen(color=color, encoding=encoding)
    screen.paragraph(screen.text(wording.headline(summary), "bold"))
    tables = Tables(screen, summary)
    if wording.shows_scores(summary):
        screen.blank()
        tables.ranking()
        tables.evals()
        screen.paragraph(screen.text(wording.legend(summary), "dim"))
    if "distances" in summary.outline.sections and summary.endpoints:
        screen.blank()
        tables.drift()
    _endpoints(screen, summary)
    screen.blank()
    for remark in wording.run_remarks(summary):
        screen.paragraph(screen.text(remark))
    return str(screen)


def _endpoints(screen: Screen, summary: Summary) -> None:
    for endpoint in wording.everyone(summary):
        screen.blank()
        heading = [screen.text(f"{endpoint.name}:", "bold")]
        if endpoint.gate != "off":
            heading.append(
                screen.text(f"{wording.GATES[endpoint.gate]},", GATE_STYLES[endpoint.gate])
            )
        screen.paragraph(*heading, screen.text(wording.standing(summary, endpoint)))
        screen.labelled(_lines(screen, summary, endpoint), LABEL_WIDTH)
        for probe in details.missed_probes(endpoint):
            if probe.curl:
                screen.blank()
                screen.paragraph(screen.text(f"To reproduce {probe.name}:"))
                screen.unwrapped(probe.curl)


def _lines(
    screen: Screen, summary: Summary, endpoint: EndpointSummary
) -> Iterator[tuple[Text, Text]]:
    for probe in endpoint.probes:
        parts = screen.text(probe.name, "bold"), screen.text(probe.detail)
        status = screen.text(probe.status, _STATUS_STYLES[probe.status])
        yield status, Text(": ").join(filter(None, parts))
    for detail in details.findings(summary, endpoint):
        if detail.is_note:
            parts = screen.text(f"{detail.label}:", "bold"), screen.text(detail.text)
            yield screen.text("note", "yellow"), Text(" ").join(parts)
        else:
            yield screen.text(detail.label, "cyan"), screen.text(detail.text)
        if examples := detail.attempts[:ATTEMPTS_SHOWN]:
            yield Text(), screen.text(f"eai show: {', '.join(examples)}", "dim")
    for detail in details.circumstances(summary, endpoint):
        yield screen.text(detail.label, "dim"), screen.text(detail.text, "dim")
