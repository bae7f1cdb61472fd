"""A model of a sweep's learning curves, from its own results and from those of earlier sweeps.

It computes with NumPy and SciPy, and may import `storage` and below. Start with `curves.py`.
"""
