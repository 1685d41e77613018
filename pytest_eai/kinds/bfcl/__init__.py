"""The Berkeley Function Calling Leaderboard, v4: its data and checkers, and our own loop."""
