"""What the tests and the benchmarks share: cases, their float64 definition, and the comparison."""
