"""Eval kinds: each loads its tasks, runs one attempt and grades it."""
