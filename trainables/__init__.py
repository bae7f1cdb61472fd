"""Example trainables: each is short enough to copy and change."""
