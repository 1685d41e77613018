"""JSON values, and their digests."""

import hashlib
import json
from typing import Any

JsonObject = dict[str, Any]

CHARS_PER_TOKEN = 4  # for estimates, where no server has counted


def digest(value: object) -> str:
    """A sha256 that is the same for equal JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
