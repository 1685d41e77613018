"""A paired sample of accuracy that ends as soon as it can decide. The gates share it."""
