"""Fills in `${NAME}` and `${NAME:-default}` from the environment."""

import os
import re
from typing import Any

from pytest_eai.config.places import Place

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^{}]*))?\})?", re.ASCII)


class Variables:
    """Remembers what it filled in, since a value from the environment may be a secret."""

    def __init__(self, *, optional: bool = False) -> None:
        self.names_by_value: dict[str, str] = {}
        self.any_unset = False
        self._optional = optional  # an unset variable stays as it is written

    def fill(self, text: str, place: Place) -> str:
        return _VARIABLE.sub(lambda found: self._replacement(found, place), text)

    def fill_within(self, value: Any, place: Place) -> Any:
        if isinstance(value, dict):
            return {key: self.fill_within(item, place / key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill_within(item, place / n) for n, item in enumerate(value)]
        return self.fill(value, place) if isinstance(value, str) else value

    def read(self, name: str, place: Place) -> str | None:
        """The variable's value. Empty counts as unset: CI gives a missing secret that way."""
        if value := os.environ.get(name, "").strip():
            self.names_by_value[value] = name
            return value
        if self._optional:
            self.any_unset = True
            return None
        state = "empty" if name in os.environ else "not set"
        if _may_be_a_key(name):
            raise place.error(
                f"the environment variable named here is {state}. Give its name, not the key"
            )
        raise place.error(f"the environment variable {name} is {state}")

    def _replacement(self, found: re.Match[str], place: Place) -> str:
        name, default = found.groups()
        if found[0] == "$${":
            return "${"
        if name is None:
            raise place.error("write a variable as ${NAME}, or $${ for those two characters")
        if default is not None and not os.environ.get(name, "").strip():
            return default
        return self.read(name, place) or found[0]


def _may_be_a_key(name: str) -> bool:
    """Keys such as hf_... and gsk_... are valid names too, but no name has so long a word."""
    return name not in os.environ and re.search(r"[^_]{20}", name) is not None
