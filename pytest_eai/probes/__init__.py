"""Short checks that are not evals: preflight and token drift."""
