"""Samplers propose each trial's parameters.

They may import `search.model`, `storage` and below. Start with `base.py`, then `simple.py`.
"""
