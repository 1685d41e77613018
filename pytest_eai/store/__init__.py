"""What outlives a run: the SQLite store and saved references."""
