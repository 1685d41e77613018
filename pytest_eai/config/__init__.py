"""endpoints.yaml, suite files and profiles, read into frozen values."""
