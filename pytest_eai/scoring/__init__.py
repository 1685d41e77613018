"""Results to scores, ratios, verdicts and gates."""
