"""Sweeps that run on a cluster as Ray jobs: `tune.sweep cluster=FILE` sends one, `tune.remote` follows it.

It may import `cli` and below. Start with `submit.py`. `entry.py` is its other end, on the head.
"""
