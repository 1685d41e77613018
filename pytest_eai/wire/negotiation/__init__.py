"""Finds the settings that an endpoint accepts."""
