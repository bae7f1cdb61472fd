"""Joins the Ray cluster that is there, or starts one inside this process."""

import contextlib
import logging
import os
import shlex
import socket
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tune.errors import InputError, SweepError
from tune.executors.ray import compat, slurm, slurm_node
from tune.executors.ray.autoscaling import Autoscaling, find_autoscaling
from tune.executors.ray.forking import fork_server
from tune.executors.ray.keeping import kept
from tune.executors.ray.reaper import reaping
from tune.system.environment import Environment, environment
from tune.system.limits import usable_cpus
from tune.system.process import ROOM_FOR_LOADERS, ROOM_FOR_RAY, short_path, temporary_folder
from tune.system.slurm import TASK_VARIABLES, SlurmJob, job_to_run_on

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
            ours = (
                Path(sys.prefix) == Path(_NODES_ENVIRONMENT).expanduser() and compat.launcher_file().exists()
            )
            runtime = stack.enter_context(fork_server(threads)) if ours else {}
            stack.enter_context(_joined(address, runtime))
            python = f"{_NODES_ENVIRONMENT}/bin/python" if runtime else None
            yield Cluster(address, scratch, {}, spread=True, python=python)
        elif keep:
            kept.start(embedded, threads)
            yield Cluster(None, scratch, kept.environment)
        else:
            yield Cluster(None, scratch, stack.enter_context(embedded(threads)))


@contextlib.contextmanager
def embedded(threads: int = 1, forking: bool = True, **options: Any) -> Iterator[Environment]:
    """Starts Ray on this machine, off the network. Yields the variables that workers must put back."""
    with contextlib.ExitStack() as stack:
        # Ray asks cloud metadata addresses where it runs, even with usage statistics off. A proxy that
        # refuses every connection keeps those requests on this machine.
        closed_port = stack.enter_context(socket.socket())
        closed_port.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
        proxies = {"http_proxy": proxy, "no_proxy": "127.0.0.1,localhost"}
        before = {name: os.environ.get(name) for name in proxies}
        settings = compat.provide_token() | compat.LOOPBACK_ONLY | compat.EMBEDDED_SETTINGS
        temporary = stack.enter_context(short_path(tempfile.gettempdir(), ROOM_FOR_LOADERS))
        rays = stack.enter_context(short_path(os.environ.get("RAY_TMPDIR") or temporary, ROOM_FOR_RAY))
        folders = {"TMPDIR": temporary, "RAY_TMPDIR": rays}
        with environment(folders):
            runtime = stack.enter_context(fork_server(threads)) if forking else {}
        marks = stack.enter_context(reaping())
        with environment({**proxies, **marks, **folders, **settings}):
            import ray

            options.setdefault("num_cpus", usable_cpus())
            dashboard = options.setdefault("include_dashboard", False)
            with (
                compat.starting_privately(),
                compat.forking_set_up(runtime),
                contextlib.nullcontext() if dashboard else compat.as_plain_install(),
            ):
                _start(runtime_env=runtime, log_to_driver=False, logging_level=logging.WARNING, **options)
        address = ray.get_runtime_context().gcs_address
        try:
            yield before
        finally:
            # The user may have shut it down, and started one of their own.
            if ray.is_initialized() and ray.get_runtime_context().gcs_address == address:
                ray.shutdown()


def _start(**options: Any) -> None:
    """Ray gives its agent a fixed 15 s to come up, which a busy machine or a cold network disk can miss."""
    import ray

    for _ in range(3):
        try:
            ray.init("local", **compat.import_path_options(), **options)
            return
        except Exception as error:
            if compat.STARTUP_TIMEOUT not in str(error):
                raise
    raise SweepError("Ray did not start in time, three times over. Try again when the machine is less busy.")


@contextlib.contextmanager
def _joined(address: str, runtime: dict[str, str]) -> Iterator[None]:
    import ray

    try:
        ray.init(
            address,
            runtime_env=runtime,
            log_to_driver=False,
            logging_level=logging.WARNING,
            **compat.import_path_options(),
        )
    except (ConnectionError, ValueError) as error:
        raise InputError(f"RAY_ADDRESS={address}: {error}\n  Unset it to run on this machine.") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _in_job(job: SlurmJob, scratch: Path, threads: int) -> Iterator[Cluster]:
    """A Ray of the job's own. One that `ray start` has left on this node may be another job's."""
    slurm.check_on_node(job)
    put_back: Environment = dict.fromkeys(TASK_VARIABLES)
    if job.is_all_here:
        share = job.share
        sizes = {"num_cpus": share.cpus, "num_gpus": share.gpus, **compat.memory_option(share.memory)}
        sizes["object_store_memory"] = slurm_node.object_store_bytes(share)
        with (
            temporary_folder(for_sockets=True) as folder,
            environment({"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token", **slurm_node.share_settings(share)}),
            embedded(threads, **sizes) as before,
        ):
            yield Cluster(None, scratch, {**before, **put_back}, job=job.id)
        return
    put_back = {**put_back, **{name: os.environ.get(name) for name in ("http_proxy", "no_proxy")}}
    with (
        fork_server(threads) as runtime,
        slurm.ray_on_nodes(job, scratch) as address,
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
    address = compat.last_started_cluster()
    return address if address and _answers(address) else None


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError):
        return False
    return True
