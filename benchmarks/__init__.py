"""Measurements behind the figures in docs/. Run them from a checkout, as `python -m benchmarks`."""
