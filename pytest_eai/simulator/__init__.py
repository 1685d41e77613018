"""The embedded endpoint. The measuring path never looks inside it."""
