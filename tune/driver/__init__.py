"""Runs a sweep from start to end: opens its folder, controls its trials, and closes it."""
