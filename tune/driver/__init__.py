"""Runs a sweep from start to end: opens its folder, referees its trials, and closes it."""
