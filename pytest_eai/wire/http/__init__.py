"""Sends one request and receives its response: addresses, sockets, silence and retries."""
