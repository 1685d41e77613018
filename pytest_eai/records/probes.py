"""What a check's own requests found at one endpoint."""

from dataclasses import dataclass
from typing import Literal

from pytest_eai.records.drift import DriftSample

# "excused": it failed at the reference too. "unmeasured": no usable reply came.
Status = Literal["passed", "failed", "excused", "skipped", "unmeasured"]


@dataclass(frozen=True)
class ProbeResult:
    name: str
    status: Status
    detail: str
    curl: str | None = None  # reproduces a failure
    seconds: float = 0.0


@dataclass(frozen=True)
class ProbeSet:
    results: tuple[ProbeResult, ...]
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class Probed:
    """All of an endpoint's measurement that is no attempt. Each field is `Measurement`'s too."""

    drift: DriftSample | None = None
    probes: ProbeSet | None = None
