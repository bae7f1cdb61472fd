"""Joins the Ray cluster that is there, or starts one inside this process."""

import contextlib
import os
import shlex
import socket
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tune.backends.ray import compat
from tune.backends.ray.embedded import embedded, init_ray, kept
from tune.backends.ray.forking import fork_server
from tune.cluster.autoscaling import Autoscaling, find_autoscaling
from tune.cluster.ray_compat import last_started_cluster, launcher_file
from tune.cluster.slurm import node, steps
from tune.cluster.slurm.job import TASK_VARIABLES, SlurmJob, job_to_run_on
from tune.errors import InputError
from tune.system.environment import Environment, environment
from tune.system.process import temporary_folder

# Where our cluster files install, on every node.
_NODES_ENVIRONMENT = "~/.warmsweep/venv"


@dataclass(frozen=True)
class Cluster:
    """The Ray cluster that a launch is connected to."""

    address: str | None
    # Ray Train's and Ray Tune's own files. The sweep folder is the record, so these are thrown away.
    scratch: Path
    # What workers must put back, because Ray's processes were started with other values.
    environment: Environment
    # False where Ray listens on loopback alone, so that no other machine can join.
    spread: bool = False
    # What starts a worker, where the head's other processes are forks.
    python: str | None = None
    # The Slurm job that it was started in.
    job: str | None = None

    def autoscaling(self) -> Autoscaling:
        return find_autoscaling() if self.spread and not self.job else Autoscaling()

    def describe(self) -> str:
        if self.job:
            return f"Slurm job {self.job}"
        return "this machine" if self.address is None else f"the Ray cluster at {self.address}"


@contextlib.contextmanager
def connect(threads: int, keep: bool = False) -> Iterator[Cluster]:
    """With `keep`, a Ray that is started here stays for the next launch of this process."""
    kept.stop_if_stale(threads)
    with contextlib.ExitStack() as stack:
        stack.callback(kept.leave)
        stack.enter_context(environment(compat.DRIVER_SETTINGS))
        scratch = Path(stack.enter_context(temporary_folder()))
        if kept.running:
            yield Cluster(None, scratch, kept.environment)
        elif "ray" in sys.modules and sys.modules["ray"].is_initialized():
            own = sys.modules["ray"].get_runtime_context().gcs_address
            yield Cluster(own, scratch, {}, spread=not own.startswith("127."))
        elif job := job_to_run_on():
            yield stack.enter_context(_in_job(job, scratch, threads))
        elif address := _running_cluster():
            # Each slot has more processes on the head, each of which would be slow and large unless forked.
            ours = Path(sys.prefix) == Path(_NODES_ENVIRONMENT).expanduser() and launcher_file().exists()
            runtime = stack.enter_context(fork_server(threads)) if ours else {}
            stack.enter_context(_joined(address, runtime))
            python = f"{_NODES_ENVIRONMENT}/bin/python" if runtime else None
            yield Cluster(address, scratch, {}, spread=True, python=python)
        elif keep:
            kept.start(threads)
            yield Cluster(None, scratch, kept.environment)
        else:
            yield Cluster(None, scratch, stack.enter_context(embedded(threads)))


@contextlib.contextmanager
def _joined(address: str, runtime: dict[str, str]) -> Iterator[None]:
    import ray

    try:
        init_ray(address, runtime_env=runtime)
    except (ConnectionError, ValueError) as error:
        if os.environ.get("RAY_ADDRESS"):
            raise InputError(f"RAY_ADDRESS={address}: {error}\n  Unset it to run on this machine.") from None
        fix = "To run in a Ray of the sweep's own, set RAY_ADDRESS=local"
        raise InputError(f"The Ray cluster at {address} cannot be joined: {error}\n  {fix}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _in_job(job: SlurmJob, scratch: Path, threads: int) -> Iterator[Cluster]:
    """A Ray of the job's own. One that `ray start` has left on this node may be another job's."""
    steps.check_on_node(job)
    put_back: Environment = dict.fromkeys(TASK_VARIABLES)
    if job.is_all_here:
        share = job.share
        sizes: dict[str, Any] = {"num_cpus": share.cpus, "num_gpus": share.gpus}
        sizes |= {compat.MEMORY_OPTION: share.memory, "object_store_memory": node.object_store_bytes(share)}
        with (
            temporary_folder(for_sockets=True) as folder,
            environment({"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token", **node.share_settings(share)}),
            embedded(threads, **sizes) as before,
        ):
            yield Cluster(None, scratch, {**before, **put_back}, job=job.id)
        return
    put_back = {**put_back, **{name: os.environ.get(name) for name in ("http_proxy", "no_proxy")}}
    with (
        fork_server(threads) as runtime,
        steps.ray_on_nodes(job, scratch) as address,
        _joined(address, runtime),
    ):
        yield Cluster(address, scratch, put_back, spread=True, python=shlex.quote(sys.executable), job=job.id)


def _running_cluster() -> str | None:
    """RAY_ADDRESS, else the address that `ray start` left behind, if that cluster is still there."""
    if address := os.environ.get("RAY_ADDRESS"):
        if "://" in address:
            raise InputError(
                f"RAY_ADDRESS={address}: a sweep must start on a node of the cluster. Run it there."
            )
        if address not in ("auto", "local") and not _answers(address):
            raise InputError(
                f"RAY_ADDRESS={address}: nothing answers there. Unset it to run on this machine."
            )
        return None if address == "local" else address
    address = last_started_cluster()
    return address if address and _answers(address) else None


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError):
        return False
    return True
