"""Keeps keys and passwords out of whatever is shown or stored."""

from collections.abc import Iterable

HIDDEN = "[hidden]"


def scrub(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text
