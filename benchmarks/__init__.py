"""Measurements, each run as `python -m benchmarks.NAME`. They write JSON to benchmarks/results."""
