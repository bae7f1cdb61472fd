"""How results are scored and compared. Workers and the driver apply the same rules.

It imports no other package. Start with `objective.py`.
"""
