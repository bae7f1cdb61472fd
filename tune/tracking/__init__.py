"""Mirrors a sweep folder into MLflow, from a process of its own. Only that process imports MLflow."""
