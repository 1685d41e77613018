"""What --eai-preflight found."""

from dataclasses import dataclass, field
from typing import Literal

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
class ProbedEndpoint:
    name: str
    gated: bool
    checks: tuple[ProbeResult, ...]
    settings: dict[str, str] = field(default_factory=dict)
    simulated: bool = False
