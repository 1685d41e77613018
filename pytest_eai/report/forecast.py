"""Draws the forecast that --eai-plan prints."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pytest_eai.records.forecast import Forecast, ForecastRow
from pytest_eai.records.words import token_count
from pytest_eai.report import numbers
from pytest_eai.report.screen import Column, Screen

_HEADINGS = ("attempts", "input tokens", "output tokens", "cost", "in flight", "hours")


def forecast_report(forecast: Forecast, *, color: bool) -> str:
    return _report(forecast.title, forecast.rows, _explanations(forecast), color)


def fleet_forecast_report(forecasts: Sequence[Forecast], *, color: bool) -> str:
    """Draws a row for each model. They run side by side, as endpoints do."""
    rows = [
        replace(
            _total(each.rows),
            name=each.run.model,
            concurrency=sum(row.concurrency or 0 for row in each.rows),
        )
        for each in forecasts
    ]
    return _report(f"Plan for {numbers.counted(len(rows), 'model')}", rows, (), color)


def _report(title: str, rows: Sequence[ForecastRow], sentences: Iterable[str], color: bool) -> str:
    screen = Screen(color=color)
    screen.say(title, "bold")
    screen.blank()
    rows = [*rows, _total(rows)]
    cells = zip(*map(_cells, rows), strict=True)
    screen.table(
        [
            Column(screen.text("", "dim"), [screen.text(row.name) for row in rows], widest=28),
            *(
                Column(screen.text(heading, "dim"), list(map(screen.text, column)), "right")
                for heading, column in zip(_HEADINGS, cells, strict=True)
            ),
        ]
    )
    screen.blank()
    for sentence in sentences:
        screen.say(sentence)
    return str(screen)


def _total(rows: Sequence[ForecastRow]) -> ForecastRow:
    """Adds the rows up. Endpoints run side by side, so the slowest sets the time."""
    costs = [row.dollars for row in rows if row.dollars is not None]
    return ForecastRow(
        "total",
        sum(row.attempts for row in rows if row.concurrency),
        sum(row.input_tokens for row in rows),
        sum(row.output_tokens for row in rows),
        sum(costs) if costs else None,
        None,
        max((row.seconds for row in rows if row.seconds is not None), default=None),
    )


def _cells(row: ForecastRow) -> tuple[str, ...]:
    return (
        f"{row.attempts:,}",
        f"{row.input_tokens:,}",
        f"{row.output_tokens:,}",
        numbers.dollars(row.dollars),
        str(row.concurrency or numbers.MISSING),
        numbers.MISSING if row.seconds is None else f"{row.seconds / 3600:,.2f}",
    )


def _explanations(forecast: Forecast) -> Iterator[str]:
    if forecast.counted_by is None:
        yield "Tokens, cost and hours are estimates: no saved reference or earlier run counted any."
    else:
        yield f"Tokens and times were counted by {forecast.counted_by}."
        if forecast.estimated_attempts:
            rest = numbers.counted(forecast.estimated_attempts, "attempt")
            yield f"Those of {rest} are estimates."
    if unpriced := [row.name for row in forecast.rows if row.dollars is None]:
        yield f"The cost, and any budget, leave out what has no `price`: {', '.join(unpriced)}."
    if forecast.detectable_loss is not None:
        loss = numbers.percent(forecast.detectable_loss)
        yield f"The run should detect a loss of {loss} or more, four times in five."
    elif forecast.run.rules.floors and forecast.run.reference is None:
        yield "With no reference, the floors decide. A gate stops as soon as its scores are clear."
    elif forecast.run.endpoints:
        yield "The run could detect no loss. That takes a reference, every task and enough repeats."
    if forecast.token_cap < math.inf and forecast.run.reference:
        yield "That is for the whole sample. A sound endpoint passes after about two thirds of it."
        most = max(row.input_tokens + row.output_tokens for row in forecast.rows if row.concurrency)
        if most > forecast.token_cap:
            yield (
                f"The cap of {token_count(forecast.token_cap)} tokens may pause the run. "
                f"--eai-tokens={math.ceil(most / 1e6)}M would pay for all of it."
            )
    yield "Nothing was sent."
