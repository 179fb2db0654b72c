"""The rigs, metrics and runners that the benchmarks share."""
