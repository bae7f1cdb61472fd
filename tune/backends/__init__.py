"""Executors run the controller's jobs: on Ray, in this process, or as a simulation."""
