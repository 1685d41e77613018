"""Tables of plain text, for the reports that have room for them."""

from collections import defaultdict
from typing import NamedTuple

from pytest_eai.records.summary import EndpointSummary, Summary
from pytest_eai.report import details, numbers, wording


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def ranking(summary: Summary) -> Table:
    last = "date" if summary.leaderboard else "gate"
    rows = []
    for endpoint in wording.everyone(summary):
        row = [endpoint.name, numbers.score(endpoint.index), "", "", ""]
        if endpoint is not summary.reference:
            verdict = f"{wording.MARKS[endpoint.verdict]} {wording.VERDICTS[endpoint.verdict]}"
            row[2:] = numbers.ratio(endpoint.ratio), verdict, wording.GATES[endpoint.gate]
        if summary.leaderboard:
            row[-1] = wording.dated(endpoint)
        rows.append(row)
    return Table(["endpoint", summary.outline.score_name, "of reference", "verdict", last], rows)


def evals(summary: Summary) -> Table:
    names = [info.name for info in summary.suite.evals]
    rows = [
        [endpoint.name, *(_eval_cell(endpoint, name) for name in names)]
        for endpoint in wording.everyone(summary)
    ]
    return Table(["endpoint", *names], rows)


def _eval_cell(endpoint: EndpointSummary, name: str) -> str:
    result = endpoint.evals.get(name)
    if result is None:
        return numbers.MISSING
    compared = f" ({wording.marked_ratio(result)})" if result.ratio else ""
    return numbers.score(result.score) + compared


def drift(summary: Summary) -> Table:
    headings = ["endpoint", "distance", "limit", "reference's noise", "same replies", "gate"]
    rows = [[e.name, *_drift_cells(e), wording.GATES[e.gate]] for e in summary.endpoints]
    if any(e.drift and e.drift.fork_rate for e in summary.endpoints):
        headings[1] = "distance, or fork rate"
    return Table(headings, rows)


def _drift_cells(endpoint: EndpointSummary) -> list[str]:
    probed = endpoint.drift
    if probed is None:
        return [numbers.MISSING] * 4
    return [
        f"{numbers.distance(probed.fork_rate.value)} by text"
        if probed.fork_rate
        else numbers.drift(probed.distance),
        numbers.distance(probed.limit),
        numbers.distance(probed.noise),
        numbers.MISSING if probed.same_text is None else f"{probed.same_text} of {probed.prompts}",
    ]


def probes(summary: Summary) -> Table:
    probed = [e for e in wording.everyone(summary) if e.probes or e is not summary.reference]
    statuses = [{probe.name: probe.status for probe in endpoint.probes} for endpoint in probed]
    names = dict.fromkeys(name for own in statuses for name in own)
    rows = [[name, *(own.get(name, numbers.MISSING) for own in statuses)] for name in names]
    return Table(["probe", *(endpoint.name for endpoint in probed)], rows)


def settings(summary: Summary) -> Table:
    """Endpoints that were sent the same settings share a row."""
    negotiated = [endpoint for endpoint in wording.everyone(summary) if endpoint.settings]
    headings = list(dict.fromkeys(name for endpoint in negotiated for name in endpoint.settings))
    sharing = defaultdict(list)
    for endpoint in negotiated:
        values = tuple(endpoint.settings.get(name, numbers.MISSING) for name in headings)
        sharing[values].append(endpoint.name)
    rows = [
        ["all" if 1 < len(names) == len(wording.everyone(summary)) else ", ".join(names), *values]
        for values, names in sharing.items()
    ]
    return Table(["endpoint", *headings], rows)


def measurements(summary: Summary) -> Table:
    headings = ["endpoint", "date", "repeats", "errored", "input tokens", "output tokens", "cost"]
    rows = []
    for endpoint in wording.everyone(summary):
        about = "about " if endpoint.spend.estimated else ""
        rows.append(
            [
                endpoint.name,
                wording.dated(endpoint),
                details.repeats(summary, endpoint) or numbers.MISSING,
                f"{details.errored(endpoint):,}",
                about + numbers.tokens(endpoint.spend.input_tokens),
                about + numbers.tokens(endpoint.spend.output_tokens),
                numbers.dollars(endpoint.spend.dollars),
            ]
        )
    return Table(headings, rows)
