"""Measurements, each run as `python -m benchmarks.NAME`. They write JSON to benchmarks/results."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy is imported, as the launcher does for nodes
