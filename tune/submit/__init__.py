"""Runs a sweep on a cluster from outside it: as a Ray job, through an SSH tunnel to the head."""
