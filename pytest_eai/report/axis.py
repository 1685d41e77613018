"""The scale on which figures and their intervals are drawn."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_eai.records.summary import Figure

_STEPS = (5, 10, 20, 25, 50, 100)  # between ticks, in points
_WIDEST = (0, 300)  # one wild interval must not flatten the rest; it is drawn as running off


@dataclass(frozen=True)
class Axis:
    ticks: tuple[float, ...]

    @classmethod
    def around(cls, figures: Iterable[Figure | None], most_steps: int) -> "Axis":
        """1.0 is always among its ticks."""
        ends = [100 * end for figure in figures if figure for end in (figure.low, figure.high)]
        low = max(_WIDEST[0], min([90.0, *ends]))
        high = min(_WIDEST[1], max([105.0, *ends]))
        for step in _STEPS:
            first, last = math.floor(low / step), math.ceil(high / step)
            if last - first <= most_steps:
                break
        return cls(tuple(index * step / 100 for index in range(first, last + 1)))

    def holds(self, value: float) -> bool:
        return self.ticks[0] <= value <= self.ticks[-1]

    def position(self, value: float) -> float:
        """From 0 at the left end to 1 at the right. A value off the axis is put at its end."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return min(1.0, max(0.0, share))
