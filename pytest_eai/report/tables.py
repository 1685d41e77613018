"""Tables of plain text, for the reports that have room for them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pytest_eai.records.summary import EndpointSummary, Summary
from pytest_eai.report import details, numbers, wording

# The colour of a cell that holds one of these words.
TONES = {
    **dict.fromkeys(("PASS", "pass", "passed", "no difference"), "pass"),
    **dict.fromkeys(("FAIL", "fail", "failed", "differs"), "fail"),
    **dict.fromkeys(("UNDECIDED", "undecided", "unmeasured", "cannot tell"), "undecided"),
    **dict.fromkeys(("warned", "accepted", "excused"), "warning"),
    **dict.fromkeys(("skipped", "not run", "off"), "none"),
}


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def ranking(summary: Summary) -> Table:
    if summary.leaderboard and summary.reference is None:
        return places(summary)
    last = "date" if summary.leaderboard else "gate"
    rows = []
    for endpoint in wording.scored(summary):
        row = [endpoint.name, numbers.score(endpoint.index), "", "", ""]
        if endpoint is not summary.reference:
            verdict = f"{wording.MARKS[wording.tone(endpoint)]} {wording.verdict(endpoint)}"
            row[2:] = numbers.ratio(endpoint.ratio), verdict, wording.GATES[endpoint.gate]
        if summary.leaderboard:
            row[-1] = wording.dated(endpoint)
        rows.append(row)
    return Table(["endpoint", summary.outline.score_name, "of reference", "verdict", last], rows)


def places(summary: Summary) -> Table:
    headings = ["endpoint", "place", summary.outline.score_name, "within noise of", "date"]
    rows = [
        [
            endpoint.name,
            str(endpoint.rank.place) if endpoint.rank else numbers.MISSING,
            numbers.score(endpoint.index),
            wording.level_with(summary, endpoint) or numbers.MISSING,
            wording.dated(endpoint),
        ]
        for endpoint in wording.ranked(summary)
    ]
    return Table(headings, rows)


def stages(summary: Summary) -> Table:
    """No rows unless the check has stages."""
    staged = [endpoint for endpoint in wording.gravest_first(summary) if endpoint.stages]
    names = [stage.name for stage in staged[0].stages] if staged else []
    rows = [[e.name, *(s.outcome for s in e.stages), wording.GATES[e.gate]] for e in staged]
    return Table(["endpoint", *names, "gate"], rows)


def speed(summary: Summary) -> Table:
    """Only the columns and the rows that have a figure."""
    headings = ["first token", "tokens a second", "cost", "per 1,000 tasks"]
    rows = {
        endpoint.name: [
            wording.first_token(endpoint.speed.first_token_seconds),
            wording.pace(endpoint.speed.tokens_per_second),
            numbers.dollars(endpoint.spend.dollars),
            numbers.per_thousand(endpoint.dollars_per_task),
        ]
        for endpoint in wording.everyone(summary)
    }
    rows = {name: row for name, row in rows.items() if set(row) != {numbers.MISSING}}
    kept = [n for n in range(len(headings)) if any(r[n] != numbers.MISSING for r in rows.values())]
    return Table(
        ["endpoint", *(headings[n] for n in kept)],
        [[name, *(row[n] for n in kept)] for name, row in rows.items()],
    )


def gates(summaries: Sequence[Summary]) -> Table:
    """A fleet's endpoints, the gravest first."""
    pairs = [(summary, endpoint) for summary in summaries for endpoint in summary.endpoints]
    pairs.sort(key=lambda pair: wording.gravity(*pair))
    rows = [[s.model, e.name, wording.GATES[e.gate], wording.standing(s, e)] for s, e in pairs]
    return Table(["model", "endpoint", "gate", "result"], rows)


def evals(summary: Summary) -> Table:
    names = [info.name for info in summary.suite.evals]
    rows = [
        [endpoint.name, *(_eval_cell(endpoint, name) for name in names)]
        for endpoint in wording.scored(summary)
    ]
    return Table(["endpoint", *names], rows)


def _eval_cell(endpoint: EndpointSummary, name: str) -> str:
    result = endpoint.evals.get(name)
    if result is None:
        return numbers.MISSING
    compared = f" ({wording.marked_ratio(result)})" if result.ratio else ""
    return wording.eval_score(endpoint, name) + compared


def drift(summary: Summary) -> Table:
    headings = ["endpoint", "distance", "limit", "reference's noise", "same replies"]
    headings += ["result", "gate"]
    rows = [
        [e.name, *_drift_cells(e), wording.drift_result(e), wording.GATES[e.gate]]
        for e in wording.gravest_first(summary)
    ]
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
    probed = wording.probed(summary)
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
    headings = ["endpoint", "date", "attempts", "repeats", "errored", "tokens in", "tokens out"]
    rows, sampled = [], not details.has_repeats(summary)
    for endpoint in wording.everyone(summary):
        about = "about " if endpoint.spend.estimated else ""
        rows.append(
            [
                endpoint.name,
                wording.dated(endpoint),
                f"{endpoint.attempts:,}" if endpoint.attempts else numbers.MISSING,
                numbers.MISSING if sampled else details.repeats(summary, endpoint),
                f"{details.errored(endpoint):,}",
                about + numbers.tokens(endpoint.spend.input_tokens),
                about + numbers.tokens(endpoint.spend.output_tokens),
            ]
        )
    return Table(headings, rows)
