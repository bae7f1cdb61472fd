"""The CPUs that this process may use, which may be fewer than the machine has.

Ray reads only the limits at the top of the cgroup tree, which are a container's. It misses the affinity that
`taskset` sets, and the nested cgroups of systemd and of batch systems.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """At least 1. A quota of 2.5 CPUs gives 2."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups(root):
        version_1 = group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        match _numbers(group / "cpu.max") or _numbers(*version_1):
            case [quota, period]:
                limits.append(quota // period)
    return max(1, min(limits))


def _cgroups(root: Path) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in versions 1 and 2."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """Leaves out "max" and -1, which stand for no limit."""
    try:
        return [int(word) for file in files for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
