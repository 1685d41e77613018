"""One summary, rendered for people and for programs."""
