"""Mirrors a sweep's record in MLflow, from a process of its own, off the training path.

Only this package imports MLflow. It may import `analysis` and below. Start with `mirror.py`.
"""
