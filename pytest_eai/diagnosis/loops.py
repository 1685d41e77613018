"""Finds one phrase written again and again."""

_MIN_TURNS = 6
_MIN_CHARS = 400  # a ruled line or a row of zeros is no loop
_PROBE_CHARS = 64


def is_looping(text: str) -> bool:
    """A loop usually runs up to the cap, but a model may break out of it and answer."""
    return any(_loops_up_to(text, len(text) * quarters // 4) for quarters in (4, 3, 2))


def _loops_up_to(text: str, end: int) -> bool:
    if end < _MIN_CHARS:
        return False
    probe_start = end - _PROBE_CHARS
    earlier = text.rfind(text[probe_start:end], 0, end - 1)
    if earlier < 0:
        return False
    period = probe_start - earlier
    start = end - max(_MIN_TURNS * period, _MIN_CHARS)
    return start >= 0 and text[start : end - period] == text[start + period : end]
