"""The search's decisions, as functions of the record: what to try, and how long to train it.

It starts no process, and may import `protocol` and below. Start with `schedulers/asha.py`, then `queue.py`.
"""
