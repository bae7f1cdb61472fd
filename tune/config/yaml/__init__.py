"""Turns YAML, JSON or Python values into a document whose keys know their lines. Start with `reading.py`."""
