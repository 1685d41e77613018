"""From the bytes of a response to one reply."""
