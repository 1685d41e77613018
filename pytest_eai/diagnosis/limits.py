"""Which limit cut the replies: the one that we sent, the context window, or the server's own."""

from collections.abc import Sequence
from statistics import median_low

from pytest_eai.records.attempt import AttemptResult
from pytest_eai.records.settings import Settings

_FULL_WINDOW = 0.9  # a request leaves up to a tenth of it spare, since it guesses the prompt's size


def limit_remedy(cut: Sequence[AttemptResult], settings: Settings | None) -> str | None:
    """None if nothing points away from a limit on output tokens at the server."""
    settings = settings or Settings()
    counts = [attempt.evidence.cut_at for attempt in cut if attempt.evidence.cut_at]
    was_lowered = any(fallback.setting == "output tokens" for fallback in settings.fallbacks)
    if not was_lowered and 2 * sum(n == settings.max_output_tokens for n in counts) > len(counts):
        return (
            "That is the limit that was asked for, not the server's: see max_output_tokens in "
            "endpoints.yaml and the profile."
        )
    if window := _filled_window(cut, settings.context_window):
        return (
            f"Prompt and reply then fill {window:,} tokens: raise the context window "
            "(--max-model-len, --context-length or num_ctx), and context_window if you set it."
        )
    return None


def _filled_window(cut: Sequence[AttemptResult], known: int | None) -> int | None:
    # Only a conversation's first prompt has its own count.
    single = [attempt.evidence for attempt in cut if attempt.evidence.requests == 1]
    pairs = [(e.prompt_tokens, e.cut_at) for e in single if e.prompt_tokens and e.cut_at]
    if not pairs:
        return None
    totals, replies = [sum(pair) for pair in pairs], [reply for _, reply in pairs]
    usual = median_low(totals)
    if known:
        return usual if usual >= _FULL_WINDOW * known else None
    return usual if 4 * (max(totals) - min(totals)) < max(replies) - min(replies) else None
