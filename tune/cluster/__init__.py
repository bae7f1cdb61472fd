"""Clusters that `ray up` starts: the program on each node, and sweeps that are sent there as Ray jobs."""
