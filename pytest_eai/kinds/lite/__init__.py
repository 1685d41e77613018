"""The tasks of the `lite` suite, generated from a seed."""
