"""Benchmarks and the papers' experiments."""
