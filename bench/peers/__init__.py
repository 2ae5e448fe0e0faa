"""Baselines for the benchmarks."""
