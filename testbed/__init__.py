"""A real control plane and object builders, shared by the tests and the benchmarks."""
