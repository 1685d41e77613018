"""Numbers and lists as notes and reasons write them."""

from collections import Counter
from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(count: int, total: int) -> str:
    """A whole percentage, but never 0% for some or 100% for not all."""
    if not count:
        return "0%"
    percent = round(100 * count / total)
    if percent == 0:
        return "under 1%"
    return "over 99%" if percent == 100 and count < total else f"{percent}%"


def listed(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def commonest(texts: Iterable[str]) -> str:
    """Empty if there is none."""
    ranked = Counter(filter(None, texts)).most_common(1)
    return ranked[0][0] if ranked else ""


def sentence(text: str) -> str:
    """Ends it with one full stop."""
    text = text.strip()
    return text if text.endswith((".", "!", "?")) or not text else f"{text}."
