"""Makes sure that a resume is exact: by the loop's variables, and by training one epoch twice.

The driver imports `comparison.py`, so that needs no torch. Start with `variables.py`.
"""
