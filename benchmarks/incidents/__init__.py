"""Real serving incidents, put in front of the sound simulator, and what the scan makes of them."""
