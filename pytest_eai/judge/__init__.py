"""Grades replies that only a model can compare with their key."""
