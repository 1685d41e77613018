"""What the HTML report's charts show. The templates only place it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_eai.records.summary import EndpointSummary, Figure, Summary, Verdict
from pytest_eai.report import details, numbers, wording
from pytest_eai.report.axis import Axis

_SCORE_AXIS = Axis((0.0, 0.25, 0.5, 0.75, 1.0))


@dataclass(frozen=True)
class Row:
    name: str
    caption: str
    figure: Figure | None
    verdict: Verdict = "none"
    endpoint: EndpointSummary | None = None  # if the row stands for all of it


@dataclass(frozen=True)
class Chart:
    rows: Sequence[Row]
    axis: Axis
    relative: bool  # ratios against 100%. Without them, scores from 0 to 100


def _ratio_chart(rows: Sequence[Row], most_steps: int) -> Chart:
    return Chart(rows, Axis.around((row.figure for row in rows), most_steps), relative=True)


def _compared(summary: Summary) -> list[EndpointSummary]:
    return [each for each in wording.scored(summary) if each is not summary.reference]


def ranking(summary: Summary) -> Chart:
    if not wording.compares(summary):
        rows = [
            Row(e.name, numbers.day(e.date), e.index, endpoint=e) for e in wording.scored(summary)
        ]
        return Chart(rows, _SCORE_AXIS, relative=False)
    rows = [Row(e.name, _caption(summary, e), e.ratio, e.verdict, e) for e in _compared(summary)]
    return _ratio_chart(rows, most_steps=8)


def _caption(summary: Summary, endpoint: EndpointSummary) -> str:
    label = summary.outline.score_name
    sent = numbers.counted(endpoint.attempts, "attempt")
    facts = [f"{label} {numbers.score(endpoint.index)}" if endpoint.index else sent]
    if summary.leaderboard:
        facts.append(numbers.day(endpoint.date))
    return " · ".join(facts)


def evals(summary: Summary) -> dict[str, Chart]:
    """By eval, in the ranking's order and on one axis, so that they read across."""
    relative = wording.compares(summary)
    endpoints = _compared(summary) if relative else wording.scored(summary)
    rows = {
        info.name: [_eval_row(endpoint, info.name, relative) for endpoint in endpoints]
        for info in summary.suite.evals
    }
    figures = [row.figure for group in rows.values() for row in group]
    axis = Axis.around(figures, most_steps=6) if relative else _SCORE_AXIS
    return {name: Chart(group, axis, relative) for name, group in rows.items()}


def _eval_row(endpoint: EndpointSummary, name: str, relative: bool) -> Row:
    result = endpoint.evals.get(name)
    if result is None or not (result.score or wording.sent(endpoint, name)):
        return Row(endpoint.name, "not measured", None)
    if not relative:
        return Row(endpoint.name, "", result.score)
    caption = "score " * bool(result.score) + wording.eval_score(endpoint, name)
    return Row(endpoint.name, caption, result.ratio, result.verdict)


def history(endpoint: EndpointSummary) -> Chart:
    relative = any(past.ratio for past in endpoint.history)
    rows = [
        Row(numbers.day(p.date), p.build or "", p.ratio if relative else p.index, p.verdict)
        for p in reversed(endpoint.history)
    ]
    return _ratio_chart(rows, most_steps=6) if relative else Chart(rows, _SCORE_AXIS, relative)


def widest_gap_part(summary: Summary) -> float:
    """Every endpoint's bars share this scale. Its floor keeps a trifle from filling the width."""
    shown = filter(details.has_gap, summary.endpoints)
    return max([0.1, *(part.loss for endpoint in shown for part in endpoint.gap)])
