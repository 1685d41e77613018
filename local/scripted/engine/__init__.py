"""Runs in a server's own environment, and so imports nothing of `pytest_eai`."""
