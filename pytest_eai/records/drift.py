"""What an endpoint answered to the token-probability probe."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DriftSample:
    probe: str  # the probe's version and fingerprint
    problem: str | None = None  # why the probe could not be run
    input_tokens: int = 0
    output_tokens: int = 0
