"""The cgroup trees are files laid out as the kernel does."""

import os

import psutil
import pytest

from tune.system.limits import usable_cpus, usable_memory

JOB = "user.slice/job.scope"
V1 = f"5:memory:/{JOB}\n2:cpu,cpuacct:/{JOB}\n1:name=systemd:/\n0::/"


def quota(group, microseconds):
    return {
        f"cpu,cpuacct/{group}/cpu.cfs_{name}_us": n
        for name, n in [("quota", microseconds), ("period", 100000)]
    }


@pytest.mark.parametrize(
    ("own", "files", "cpus", "memory"),
    [
        (f"0::/{JOB}", {f"{JOB}/cpu.max": "max 100000", f"{JOB}/memory.max": "max"}, 8, None),
        (f"0::/{JOB}", {f"{JOB}/cpu.max": "250000 100000", f"{JOB}/memory.max": 2000}, 2, 2000),
        (f"0::/{JOB}", {f"{JOB}/cpu.max": "600000 100000", "user.slice/cpu.max": "30000 10000"}, 3, None),
        ("0::/", {"cpu.max": "50000 100000", "memory.max": 1000}, 1, 1000),
        ("0::/", {"cpu.max": "1600000 100000"}, 8, None),
        (V1, quota(JOB, -1) | {f"memory/{JOB}/memory.limit_in_bytes": 2**63 - 4096}, 8, None),
        (V1, quota(JOB, 400000) | {"memory/user.slice/memory.limit_in_bytes": 3000}, 4, 3000),
        # A container sees its own group at the top, under the name that it has on the host.
        (V1, quota(".", 200000), 2, None),
        (None, {}, 8, None),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, own, files, cpus, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": own} if own else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (usable_cpus(tmp_path), usable_memory(tmp_path)) == (cpus, memory or psutil.virtual_memory().total)
