"""Sweeps in a Slurm job: Ray on the job's nodes, and a requeue before its time is up.

Start with `job.py`. `steps.py` is the driver's end of each `srun`, and `node.py` the other.
"""
