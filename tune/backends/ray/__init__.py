"""Runs a sweep on Ray: warm TorchTrainers are its slots, and Ray Tune runs the search on them.

Ray's private names and patches stay in `compat.py`. Start with `backend.py`, then `dispatcher.py`.
"""
