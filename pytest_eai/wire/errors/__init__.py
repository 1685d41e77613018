"""What a failed request means."""
