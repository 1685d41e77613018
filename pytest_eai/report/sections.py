"""Builds the sections of a report, once. The terminal, Markdown and HTML only draw them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from pytest_eai.records.summary import EndpointSummary, Summary
from pytest_eai.report import charts, decision, details, numbers, wording
from pytest_eai.report.details import Detail
from pytest_eai.report.numbers import MISSING

# The colour of a cell that holds one of these words.
_TONES = {
    **dict.fromkeys(("PASS", "pass", "passed", "under limit"), "pass"),
    **dict.fromkeys(("FAIL", "fail", "failed", "differs", "worse"), "fail"),
    **dict.fromkeys(("UNDECIDED", "undecided", "unmeasured", "cannot tell"), "undecided"),
    **dict.fromkeys(("warned", "accepted", "excused"), "warning"),
    **dict.fromkeys(("skipped", "not run", "off"), "none"),
}
_DRIFT_RESULTS = {"pass": "under limit", "fail": "differs", "undecided": "cannot tell"}
_TALLIED = {"fail": "failed", "undecided": "undecided", "off": "not gated", "pass": "passed"}
_SPEED = "Speeds are medians over this run's own streamed replies, at its own load."
_PRICE = "per 1,000 tasks"
_LONGEST_WORD = 28
_IDS_SHOWN = 3  # of a note, in a short report
_BAND = 88  # characters that fit across a sheet of paper, beside a table's first column


class Cell(NamedTuple):
    text: str
    tone: str = ""
    brief: str = ""  # stands for the text where room is short
    anchor: str = ""  # of the endpoint that it names

    @property
    def has_a_long_word(self) -> bool:
        """Tells whether a page has to break a word of it. Any other stays whole."""
        return any(len(word) > _LONGEST_WORD for word in self.text.split())


def cell(text: str | Cell) -> Cell:
    return text if isinstance(text, Cell) else Cell(text, _TONES.get(text, ""))


class Table:
    """A table of plain text. One with no rows is false, and is not drawn."""

    def __init__(
        self,
        title: str,
        headings: Iterable[str | Cell],
        rows: Iterable[Iterable[str | Cell]],
        lead: str = "",
    ) -> None:
        self.title, self.lead = title, lead
        self.headings = list(map(cell, headings))
        self.rows = [list(map(cell, row)) for row in rows]

    def __bool__(self) -> bool:
        return bool(self.rows)

    def in_bands(self) -> Iterator["Table"]:
        """Splits it into tables that each fit across a page, and repeat the first column."""
        first, *columns = zip(self.headings, *self.rows, strict=True)
        bands, left = list[list[tuple[Cell, ...]]](), 0
        for column in columns:
            width = 3 + min(_LONGEST_WORD, max(len(each.text) for each in column))
            if width > left:
                bands, left = [*bands, [first]], _BAND
            bands[-1].append(column)
            left -= width
        for band in bands:
            headings, *rows = zip(*band, strict=True)
            yield Table(self.title, headings, rows)


class Card:
    """All that a report says under one endpoint's name."""

    def __init__(self, summary: Summary, endpoint: EndpointSummary) -> None:
        self._summary, self._endpoint = summary, endpoint
        self.name, self.probes = endpoint.name, endpoint.probes
        self.gate = cell(wording.GATES[endpoint.gate])
        self.is_gated = endpoint.gate != "off"
        self.anchor = wording.anchor(summary, endpoint)
        self.badges = wording.badges(endpoint)
        self.standing = wording.standing(summary, endpoint)
        self.needs_a_look = wording.needs_a_look(summary, endpoint)
        self.deployment, self.setup = details.deployment(endpoint), details.setup(endpoint)
        self.unexplained = details.unexplained_probes(endpoint)
        self.findings = details.findings(summary, endpoint)
        self.circumstances = details.circumstances(summary, endpoint)
        self.to_reproduce = {p.name: p.curl for p in details.missed_probes(endpoint) if p.curl}
        self.command = partial(wording.command, summary)
        self.history = charts.history(endpoint)
        # No table gives the result of a scan alone, so even a short report has its heading.
        self.is_always_named = bool(
            endpoint.probes and not endpoint.stages and endpoint is not summary.reference
        )

    def way_to_a_command(self, attempt: str) -> str:
        """Says how to get a curl command that a page does not have."""
        if attempt:
            return self.command("replay", "--curl", attempt)
        run = self._summary.run_id
        return "pytest --eai-preflight -v" if run is None else self.command("show", str(run))

    def linked(self) -> Iterator[tuple[str, Detail]]:
        """Gives each finding with its place in a page, which later runs' pages keep."""
        seen = Counter[str]()
        for detail in (*self.unexplained, *self.findings):
            name = re.sub(r"\W+", "-", detail.label)
            seen[name] += 1
            yield f"{self.anchor}-{name}" + f"-{seen[name]}" * (seen[name] > 1), detail

    def in_short(self, room: int) -> Iterator[Detail]:
        """Gives what most needs a look, with `room` notes in full and the others only named."""
        summary, endpoint = self._summary, self._endpoint
        yield from details.why(summary, endpoint)
        yield from self.unexplained[: max(1, room)]
        # The reference's own findings of the scan are told where they excuse an endpoint's.
        is_told = endpoint is summary.reference and bool(summary.endpoints)
        notes = [each for each in self.findings if each.note and not (is_told and each.note.status)]
        yield from map(_with_few_ids, notes[:room])
        rest: dict[str, str] = {}
        for each in notes[room:]:
            if each.note and each.label not in (told.label for told in notes[:room]):
                rest.setdefault(each.label, decision.in_brief(each.note))
        if rest:
            yield Detail("also" if room else "notes", "; ".join(rest.values()))
        if room > 1 and not (is_told and endpoint.probes):
            yield from (each for each in self.findings if each.label == "remark")
        if endpoint.gate == "pass":
            yield from (each for each in self.findings if each.label == "sensitivity")


def _with_few_ids(detail: Detail) -> Detail:
    text, ids = detail.with_ids_apart()
    if len(ids) <= _IDS_SHOWN + 1:
        return detail
    more = f"{len(ids) - _IDS_SHOWN} more, which -v lists"
    return detail._replace(text=f"{text} [{', '.join(ids[:_IDS_SHOWN])}, and {more}]")


class Sections:
    """One model's report. A section that does not apply to its run is empty."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary  # for its plain facts, such as the model and the fingerprint
        self.headline, self.tags = wording.headline(summary), wording.tags(summary)
        self.outcome = decision.decision_of([summary]).outcome
        self.warnings = [*[wording.SIMULATED] * summary.simulated, *summary.remarks]
        self.remarks, self.legend = wording.run_remarks(summary), wording.legend(summary)
        cards = {id(each): Card(summary, each) for each in wording.everyone(summary)}
        self.ranked = list(cards.values())
        self.endpoints = [cards[id(each)] for each in wording.gravest_first(summary)]
        self.reference = cards.get(id(summary.reference))
        self.gravest_first = [*self.endpoints, *filter(None, [self.reference])]
        self.chart = charts.ranking(summary) if wording.shows_scores(summary) else None
        self.eval_charts = charts.evals(summary) if self.chart else []
        self.has_places = summary.leaderboard and summary.reference is None
        self.ranking = _places(summary) if self.has_places else _ranking(summary)
        self.evals = _evals(summary, self.eval_charts)
        self.stages, self.drift, self.probes = _stages(summary), _drift(summary), _probes(summary)
        self.speed, self.plots = _speed(summary), list(charts.plots(summary))
        self.settings, self.measurements = _settings(summary), _measurements(summary)


class Report:
    """The decision, and the sections of each model that it is about."""

    def __init__(self, summaries: Sequence[Summary]) -> None:
        self.decision = decision.decision_of(summaries)
        self.models = list(map(Sections, summaries))
        is_fleet = len(summaries) > 1 and not summaries[0].leaderboard
        self.spent = "" if summaries and summaries[0].leaderboard else wording.spent(summaries)
        self.fleet = _fleet(summaries if is_fleet else ())
        # Links to the endpoints that the decision is about: those that block, if any do.
        is_of_gates = self.decision.outcome and not any(each.overruled for each in summaries)
        rows = decision.in_need_of_a_look(summaries) if is_of_gates else []
        blockers = [row for row in rows if row[1].gate != "off"]
        self.links_lead = "See why:" if blockers else "Details:"
        self.links = [
            Cell(decision.name_of(summaries, *row), anchor=wording.anchor(*row))
            for row in blockers or rows
        ]


def _fleet(summaries: Sequence[Summary]) -> Table:
    pairs = decision.by_gravity(summaries)
    gates = Counter[str](endpoint.gate for _, endpoint in pairs)
    tally = ", ".join(f"{gates[gate]} {words}" for gate, words in _TALLIED.items() if gates[gate])
    models = numbers.counted(len(summaries), "model")
    return Table(
        f"{models}, {numbers.counted(len(pairs), 'endpoint')}: {tally}",
        ["model", "endpoint", "gate", "result"],
        ([s.model, e.name, wording.GATES[e.gate], wording.standing(s, e)] for s, e in pairs),
        wording.SIMULATED if any(summary.simulated for summary in summaries) else "",
    )


def _name(summary: Summary, endpoint: EndpointSummary) -> Cell:
    return Cell(endpoint.name, anchor=wording.anchor(summary, endpoint))


def _ranking(summary: Summary) -> Table:
    def row(each: EndpointSummary) -> list[str | Cell]:
        tone = wording.tone(each)
        verdict = Cell(f"{wording.MARKS[tone]} {wording.verdict(each)}", tone, brief=tone)
        compared: list[str | Cell] = [numbers.ratio(each.ratio), verdict, wording.GATES[each.gate]]
        if each is summary.reference:
            compared = ["", "", ""]
        if summary.leaderboard:
            brief = " ".join([numbers.day(each.date), *wording.flags(each)])
            compared[-1] = Cell(wording.dated(each), brief=brief)
        return [_name(summary, each), numbers.score(each.index), *compared[: len(headings) - 2]]

    headings, everyone = ["endpoint", summary.outline.score_name], wording.scored(summary)
    if summary.endpoints:
        headings += ["of reference", "verdict", "date" if summary.leaderboard else "gate"]
    table = Table("Ranking", headings, map(row, everyone))
    if summary.leaderboard:  # its prices have a table of their own, in every report
        return _with_column(table, "build", [each.build for each in everyone])
    prices = [numbers.per_thousand(each.dollars_per_task) for each in everyone]
    return _with_column(table, _PRICE, prices)


def _with_column(table: Table, heading: str, texts: Sequence[str | None]) -> Table:
    """Adds a column, unless it would be empty."""
    if any(text not in (None, MISSING) for text in texts):
        table.headings.append(Cell(heading))
        for row, text in zip(table.rows, texts, strict=True):
            row.append(Cell(text or MISSING))
    return table


def _places(summary: Summary) -> Table:
    headings = ["endpoint", "place", summary.outline.score_name, "within noise of", "date"]
    rows = [
        [
            each.name,
            str(each.rank.place) if each.rank else MISSING,
            numbers.score(each.index),
            wording.level_with(summary, each) or MISSING,
            wording.dated(each),
        ]
        for each in wording.ranked(summary)
    ]
    builds = [each.build for each in wording.ranked(summary)]
    return _with_column(Table("Ranking", headings, rows), "build", builds)


def _evals(summary: Summary, by_eval: Sequence[charts.Chart]) -> Table:
    def both(row: charts.Row) -> str:
        return row.score if row.ratio in ("", MISSING) else f"{row.score} ({row.ratio})"

    names = [each.name for each in wording.scored(summary)]
    rows = zip(names, *(map(both, chart.rows) for chart in by_eval), strict=True)
    return Table("By eval", ["endpoint", *(chart.title for chart in by_eval)], rows)


def _stages(summary: Summary) -> Table:
    staged = [each for each in wording.gravest_first(summary) if each.stages]
    names = [stage.name for stage in staged[0].stages] if staged else []
    rows = (
        [_name(summary, each), *(stage.outcome for stage in each.stages), wording.GATES[each.gate]]
        for each in staged
    )
    return Table("Stages", ["endpoint", *names, "gate"], rows)


def _drift(summary: Summary) -> Table:
    shown = wording.gravest_first(summary) if "distances" in summary.outline.sections else []
    has_loss = any(each.drift and each.drift.loss for each in shown)

    def row(each: EndpointSummary) -> list[str | Cell]:
        figures = [MISSING] * 5
        if drift := each.drift:
            by_text = drift.fork_rate and f"{numbers.distance(drift.fork_rate.value)} by text"
            figures = [
                by_text or numbers.drift(drift.distance),
                *map(numbers.distance, (drift.limit, drift.noise)),
                MISSING if drift.same_text is None else f"{drift.same_text} of {drift.prompts}",
                numbers.signed(drift.loss.change) if drift.loss else MISSING,
            ]
        result = _DRIFT_RESULTS[drift.gate if drift else "undecided"]
        result = "worse" if wording.is_worse(drift) else result
        return [_name(summary, each), *figures[: 4 + has_loss], result, wording.GATES[each.gate]]

    distance = "distance" + ", or fork rate" * any(e.drift and e.drift.fork_rate for e in shown)
    measures = [distance, "limit", "reference's noise", "same replies", "change in loss"]
    return Table(
        "Distance from the reference",
        ["endpoint", *measures[: 4 + has_loss], "result", "gate"],
        map(row, shown),
        "A distance runs from 0 to 1. It says that an endpoint is different, not that it is worse."
        + " Only a clearly higher loss in predicting fixed texts says that." * has_loss,
    )


def _probes(summary: Summary) -> Table:
    reference = [summary.reference] if summary.reference and summary.reference.probes else []
    columns = [*reference, *wording.gravest_first(summary)]
    statuses = [{probe.name: probe.status for probe in each.probes} for each in columns]
    is_shown = "probes" in summary.outline.sections
    names = dict.fromkeys(name for own in statuses for name in own if is_shown)
    rows = ([name, *(own.get(name, MISSING) for own in statuses)] for name in names)
    return Table("Probes", ["probe", *(_name(summary, each) for each in columns)], rows)


def _speed(summary: Summary) -> Table:
    """Tabulates speed and price, in the rows and columns that have a figure."""
    rows, accuracy = {}, "accuracy" if wording.compares(summary) else summary.outline.score_name
    for each in wording.everyone(summary):
        figures = details.speed(each) | {
            "cost": numbers.dollars(each.spend.dollars),
            _PRICE: numbers.per_thousand(each.dollars_per_task),
        }
        if set(figures.values()) != {MISSING}:
            rows[_name(summary, each)] = {accuracy: _accuracy(summary, each)} | figures
    kept = [h for h in next(iter(rows.values()), {}) if any(r[h] != MISSING for r in rows.values())]
    return Table(
        "Speed and price",
        ["endpoint", *kept],
        ([name, *(row[heading] for heading in kept)] for name, row in rows.items()),
        "Accuracy is a percent of the reference's. " * ("accuracy" in kept) + _SPEED,
    )


def _accuracy(summary: Summary, endpoint: EndpointSummary) -> str:
    if not wording.compares(summary):
        return numbers.score(endpoint.index)
    is_the_line = endpoint is summary.reference and any(each.ratio for each in summary.endpoints)
    return "100%" if is_the_line else numbers.ratio(endpoint.ratio)


def _settings(summary: Summary) -> Table:
    """Tabulates the settings that were sent. Endpoints with the same ones share a row."""
    everyone = wording.everyone(summary)
    headings = list(dict.fromkeys(name for each in everyone for name in each.settings))
    sharing = defaultdict(list)
    for each in (each for each in everyone if each.settings):
        sharing[tuple(each.settings.get(name, MISSING) for name in headings)].append(each.name)
    rows = (
        ["all" if 1 < len(names) == len(everyone) else ", ".join(names), *values]
        for values, names in sharing.items()
    )
    return Table("Settings used", ["endpoint", *headings], rows)


def _measurements(summary: Summary) -> Table:
    headings = ["endpoint", "date", "attempts", "repeats", "errored", "tokens in", "tokens out"]
    rows = (
        (
            _name(summary, each),
            wording.dated(each),
            f"{each.attempts:,}" if each.attempts else MISSING,
            details.repeats(summary, each) or MISSING,
            f"{details.errored(each):,}",
            "about " * each.spend.estimated + numbers.tokens(each.spend.input_tokens),
            "about " * each.spend.estimated + numbers.tokens(each.spend.output_tokens),
        )
        for each in wording.everyone(summary)
    )
    return Table("Dates, repeats and cost", headings, rows)
