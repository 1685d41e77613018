"""A real small model on real servers, for `make local`, the benchmarks and the tests."""
