"""A leaderboard's accuracy, plotted against price and against speed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pytest_eai.records.summary import EndpointSummary, Figure, Summary
from pytest_eai.report import wording
from pytest_eai.report.axis import Axis


@dataclass(frozen=True)
class Dot:
    endpoint: EndpointSummary
    across: float
    accuracy: Figure


@dataclass(frozen=True)
class Scatter:
    title: str
    unit: str
    dots: list[Dot]
    across: Axis
    up: Axis


def _price(endpoint: EndpointSummary) -> float | None:
    return None if endpoint.dollars_per_task is None else 1000 * endpoint.dollars_per_task


def _pace(endpoint: EndpointSummary) -> float | None:
    spread = endpoint.speed.tokens_per_second
    return spread.median if spread else None


_PLOTS: dict[str, tuple[str, Callable[[EndpointSummary], float | None]]] = {
    "price": ("dollars for 1,000 tasks", _price),
    "speed": ("output tokens a second", _pace),
}


def plots(summary: Summary) -> Iterator[Scatter]:
    for title, (unit, figure_of) in _PLOTS.items():
        dots = [
            Dot(endpoint, across, accuracy)
            for endpoint in wording.ranked(summary)
            if endpoint.rank
            and (across := figure_of(endpoint)) is not None
            and (accuracy := endpoint.ratio if summary.reference else endpoint.index)
        ]
        if dots:
            lowest, highest = min(d.accuracy.low for d in dots), max(d.accuracy.high for d in dots)
            up = _spanning(max(0, lowest - 0.01), highest + 0.01)
            yield Scatter(title, unit, dots, _spanning(0, max(d.across for d in dots) or 1), up)


def _spanning(low: float, high: float) -> Axis:
    """With about four steps of a round size."""
    power = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= (high - low) / 4)
    return Axis(tuple(n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)))
