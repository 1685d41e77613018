"""What a row of the benchmark is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Setting:
    scale: float  # of every row's work; under 1, a trial of the benchmark itself
    aa_lcr: Path | None  # a local copy of that data set

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


@dataclass(frozen=True)
class Figure:
    name: str
    measured: str
    target: str
    holds: bool
