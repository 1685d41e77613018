"""Why accuracy was lost: attempt results to notes."""
