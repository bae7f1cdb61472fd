"""Runs a sweep from start to end: opens its folder, controls its attempts, and closes it.

It knows nothing of Ray, and may import `reporting` and below. Start with `controller.py`, then `run.py`.
"""
