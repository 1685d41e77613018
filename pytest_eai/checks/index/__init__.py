"""The full method: every task, repeated."""
