"""Samplers propose each trial's parameters."""
