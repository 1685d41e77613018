"""The quick gate: a paired sample of the tasks."""
