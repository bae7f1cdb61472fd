"""Plumbing that knows nothing of sweeps: atomic files, the environment, redaction, source files."""
