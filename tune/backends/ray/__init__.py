"""Runs a sweep on Ray: warm TorchTrainers are its slots, and Ray Tune runs the search on them."""
