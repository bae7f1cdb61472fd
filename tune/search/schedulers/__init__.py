"""Schedulers decide after an epoch whether a trial continues, pauses or stops.

They may import `search.model`, `storage` and below. Start with `base.py`, then `median.py`.
"""
