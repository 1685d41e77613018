"""One chat request to one reply: dialects, fallbacks and retries. Knows nothing of evals."""
