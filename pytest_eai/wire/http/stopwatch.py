"""How soon a stream began, and how fast it went on."""

from pytest_eai.records.reply import Reply

_FEWEST_TOKENS = 16
_SHORTEST_SECONDS = 0.05  # a reply that comes all at once was held back, and shows no rate


class Stopwatch:
    def __init__(self) -> None:
        self.first_token_seconds: float | None = None
        self._last_seconds = 0.0
        self._first_chars = self._chars = 0

    def note(self, seconds: float, chars: int) -> None:
        """So many characters had come, so long after the request left."""
        if self.first_token_seconds is None:
            self.first_token_seconds, self._first_chars = max(seconds, 0.0), chars
        self._last_seconds, self._chars = seconds, chars

    def tokens_per_second(self, reply: Reply) -> float | None:
        """Of the tokens after the first piece. None unless the server counted them."""
        tokens, seconds = reply.usage.completion_tokens, self._last_seconds
        if not tokens or self.first_token_seconds is None:
            return None
        thought = reply.usage.reasoning_tokens or 0
        if len(reply.reasoning) < thought <= tokens:  # hidden, or only summarised
            if reply.reasoning:
                return None
            tokens -= thought  # they were spent before the first piece
        later = tokens * (1 - self._first_chars / self._chars)
        seconds -= self.first_token_seconds
        return later / seconds if later >= _FEWEST_TOKENS and seconds >= _SHORTEST_SECONDS else None
