"""The cgroup trees are files laid out as the kernel does."""

import os

import pytest

from tune.system.limits import usable_cpus

JOB = "user.slice/job.scope"
V1 = f"5:memory:/{JOB}\n2:cpu,cpuacct:/{JOB}\n1:name=systemd:/\n0::/"


def quota(group, microseconds):
    return {
        f"cpu,cpuacct/{group}/cpu.cfs_{name}_us": n
        for name, n in [("quota", microseconds), ("period", 100000)]
    }


@pytest.mark.parametrize(
    ("own", "files", "cpus"),
    [
        (f"0::/{JOB}", {f"{JOB}/cpu.max": "max 100000"}, 8),
        (f"0::/{JOB}", {f"{JOB}/cpu.max": "250000 100000"}, 2),
        (f"0::/{JOB}", {f"{JOB}/cpu.max": "600000 100000", "user.slice/cpu.max": "30000 10000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        (V1, quota(JOB, -1), 8),
        (V1, quota(JOB, 400000), 4),
        # A container sees its own group at the top, under the name that it has on the host.
        (V1, quota(".", 200000), 2),
        (None, {}, 8),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, own, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (tree | {"proc/self/cgroup": own} if own else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cpus(tmp_path) == cpus
