"""A run, or the stored runs, to the one value that every report is rendered from."""
