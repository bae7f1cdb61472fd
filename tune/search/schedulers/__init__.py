"""Schedulers decide after an epoch whether a trial continues, pauses or stops."""
