"""The machines that a sweep runs on: the nodes that `ray up` starts, an autoscaler's, and Slurm's.

It runs Ray as a program, and imports only `storage` and below. Start with `node.py`.
"""
