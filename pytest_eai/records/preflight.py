"""What --eai-preflight found."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    # "excused": it failed at the reference too. "unmeasured": no usable reply came.
    status: Literal["passed", "failed", "excused", "skipped", "unmeasured"]
    detail: str
    curl: str | None = None  # reproduces a failure
    seconds: float = 0.0


@dataclass(frozen=True)
class EndpointChecks:
    name: str
    gated: bool
    checks: tuple[Check, ...]
    settings: dict[str, str] = field(default_factory=dict)
    simulated: bool = False
