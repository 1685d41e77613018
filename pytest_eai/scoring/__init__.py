"""A run's results to the summary: scores, ratios, verdicts and gates."""
