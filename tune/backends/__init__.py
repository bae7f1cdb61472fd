"""Runs the controller's attempts: on Ray, in this process, or with a formula in place of training.

It may import `driver` and below. Start with `simulated.py`, which is the same loop as on Ray.
"""
