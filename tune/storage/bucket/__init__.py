"""Sweeps in an object store. The bucket holds the record, and all other code works on a local copy.

Start with `store.py`. `storage/upload.py` writes to it.
"""
