"""Recorded learning curves, and their replay. `python -m benchmarks.search_speed` reports on it."""
