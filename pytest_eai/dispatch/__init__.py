"""Carries out a plan: the controller's queue and slots, and the workers' runners."""
