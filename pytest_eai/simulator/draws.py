"""Random numbers that depend only on what they are drawn for, and so need no state."""

import hashlib
from statistics import NormalDist

NORMAL = NormalDist()


def uniform(*subject: object) -> float:
    """Strictly between 0 and 1."""
    bits = hashlib.blake2b(ascii(subject).encode(), digest_size=6).digest()
    return (int.from_bytes(bits, "big") + 0.5) / 2**48


def normal(*subject: object) -> float:
    return NORMAL.inv_cdf(uniform(*subject))


class Draws:
    """The draws of one attempt, each named by its purpose."""

    def __init__(self, *attempt: object) -> None:
        self._attempt = attempt

    def uniform(self, purpose: str) -> float:
        return uniform(self._attempt, purpose)

    def normal(self, purpose: str) -> float:
        return normal(self._attempt, purpose)

    def happens(self, purpose: str, chance: float) -> bool:
        return chance > 0 and self.uniform(purpose) < chance
