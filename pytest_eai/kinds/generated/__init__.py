"""The gate's tasks: as many as it needs, each at any level of difficulty."""
