"""Starts Ray on the nodes of a Slurm job, with one `srun` for each. `slurm_node` is their other end."""

import contextlib
import json
import os
import queue
import secrets
import shutil
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from tune.cluster.ray_compat import LOOPBACK_ONLY
from tune.cluster.slurm.job import SlurmJob, host_names
from tune.cluster.slurm.node import REPLY, private_settings
from tune.errors import InputError, SweepError
from tune.system.environment import environment
from tune.system.process import remove_at_exit, temporary_folder

_SECONDS_TO_JOIN = 300
_SECONDS_TO_END = 15
# srun reads its options from variables, and the job's describe the user's tasks. Only these are passed on.
_KEPT = tuple(
    f"SLURM_{name}"
    for name in ("CONF", "CLUSTER_NAME", "MEM_PER_", "TMPDIR", "SUBMIT_", "RESTART_", "ARRAY_")
)


class _Step:
    """The `srun` of one node. They talk in lines of JSON, and the node ends its Ray when this pipe closes."""

    def __init__(self, job: SlurmJob, node: str, gpus: int | None) -> None:
        self._job, self._node = job, node
        self._replies: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._output: deque[str] = deque(maxlen=15)
        options = [f"--jobid={job.id}", f"--nodelist={node}", "--nodes=1", "--ntasks=1", "--job-name=ray"]
        options += ["--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL"]
        if gpus is not None:
            options.append(f"--gpus={gpus}" if gpus else "--gres=none")
        settings = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(_KEPT) or not name.startswith(("SLURM_", "SRUN_", "PMI_", "PMIX_"))
        }
        program = [sys.executable, "-P", "-m", "tune.cluster.slurm.node"]
        self._process = subprocess.Popen(
            # No child of ours, so that it outlives us for long enough to tell the node.
            ["setsid", "--fork", "srun", *options, *program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=settings,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def send(self, **fields: Any) -> None:
        with contextlib.suppress(OSError):  # it has ended, which `reply` reports
            print(json.dumps(fields), file=self._process.stdin, flush=True)

    def reply(self, deadline: float) -> dict[str, Any]:
        try:
            if (reply := self._replies.get(timeout=max(0.0, deadline - time.monotonic()))) is not None:
                return reply
            what = "did not start"
        except queue.Empty:
            what = f"did not join within {_SECONDS_TO_JOIN} s"
        raise SweepError(
            f"Ray on {self._node}, a node of Slurm job {self._job.id}, {what}.\n"
            + "".join(f"    {line}\n" for line in list(self._output))
            + f"  Each node needs {sys.executable} with this package, and open ports to the job's others."
        )

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._process.stdin.close()  # type: ignore[union-attr]

    def wait(self, deadline: float) -> None:
        self._listener.join(max(0.0, deadline - time.monotonic()))

    def _listen(self) -> None:
        assert self._process.stdout is not None
        self._process.wait()
        with self._process.stdout as lines:
            for line in lines:
                if line.startswith(REPLY):
                    self._replies.put(json.loads(line.removeprefix(REPLY)))
                elif line.strip():
                    self._output.append(line.rstrip())
        self._replies.put(None)


def check_on_node(job: SlurmJob) -> None:
    if job.node is None:
        raise InputError(
            f"This process is not on a node of Slurm job {job.id}. Put srun before the command.\n"
            "  To run on this machine after all, set RAY_ADDRESS=local"
        )


@contextlib.contextmanager
def ray_on_nodes(job: SlurmJob, scratch: Path) -> Iterator[str]:
    """Yields the address of the head, which is this node. Meanwhile this process has the token."""
    if missing := [name for name in ("srun", "setsid") if not shutil.which(name)]:
        raise SweepError(f"Slurm job {job.id} has several nodes or tasks, but {missing[0]} is not on PATH.")
    status = job.status()
    counts = status.gpus if status.pools_gpus else {}
    gpus = {node: count for nodes, count in counts.items() for node in host_names(nodes)}
    nodes = sorted(host_names(job.node_list), key=lambda node: node != job.node)
    deadline = time.monotonic() + _SECONDS_TO_JOIN
    steps: list[_Step] = []
    common = {"token": _token(), "scratch": str(scratch)}
    with temporary_folder(for_sockets=True) as folder, environment({} if nodes[1:] else LOOPBACK_ONLY):
        try:
            steps.extend(_Step(job, node, gpus.get(node)) for node in nodes)
            head, *others = steps
            # A host's own name may lead to loopback, so ask where the other nodes see this one.
            seen_at = [step.reply(deadline)["driver"] for step in steps]
            head.send(**common, head=seen_at[1] if others else "127.0.0.1", port=None)
            started = head.reply(deadline)
            # When Slurm ends both at once, Ray Tune writes there again after the head has removed it.
            remove_at_exit(started.pop("folder"))
            for step in others:
                step.send(**common, **started)
            for step in others:
                step.reply(deadline)
            with environment(private_settings(Path(folder), _token())):
                yield f"{started['head']}:{started['port']}"
        finally:
            for step in steps:
                step.close()
            deadline = time.monotonic() + _SECONDS_TO_END
            for step in steps:
                step.wait(deadline)


@cache
def _token() -> str:
    """One for the process, because Ray reads it only once."""
    return secrets.token_hex(32)
