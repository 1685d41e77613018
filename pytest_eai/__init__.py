"""A pytest plugin whose test target is an inference endpoint. Public names are in `api`."""
