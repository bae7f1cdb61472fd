"""A model of a sweep's learning curves, from its own results and from those of earlier sweeps."""
