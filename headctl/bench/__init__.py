"""Benchmarks and baseline controllers, on simulated heads."""
