"""The scan, drift and a paired sample of accuracy, in one run with one verdict."""
