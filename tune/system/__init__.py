"""Plumbing that knows nothing of sweeps: atomic files, the environment, redaction, source files.

It imports only `errors`. Each module stands alone, so start with the one that you need.
"""
