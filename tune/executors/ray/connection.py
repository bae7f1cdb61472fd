"""Joins the Ray cluster that is there, or starts one inside this process."""

import contextlib
import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from tune.errors import InputError, SweepError
from tune.executors.ray.autoscaling import Autoscaling, find_autoscaling, launcher_file
from tune.executors.ray.forking import fork_server, forking_set_up
from tune.executors.ray.reaper import reaping
from tune.system.environment import Environment, environment

# Where our cluster files install, on every node.
_NODES_ENVIRONMENT = "~/.warmsweep/venv"

# Read by Ray in the driver. Those of Ray Train are passed on to its processes.
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Else a trainer's thread that outlives the cluster would start a new one.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Else Ray's native code answers SIGTERM with a stack trace, and ends the process before the summary.
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
    # Else Ray Tune replaces `print` in the caller's process, for good.
    "RAY_TQDM_PATCH_PRINT": "0",
    "RAY_TRAIN_ENABLE_WORKER_STRUCTURED_LOGGING": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
}
_EMBEDDED_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Nobody reads these metrics and task events, and no task could use a worker started in advance.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}


@dataclass(frozen=True)
class Cluster:
    address: str | None
    # Ray Train's and Ray Tune's own files. The sweep folder is the record, so these are thrown away.
    scratch: Path
    # What workers must put back, because Ray's processes were started with other values.
    environment: Environment
    # False where Ray listens on loopback alone, so that no other machine can join.
    spread: bool = False
    # What starts a worker, where the head's other processes are forks.
    python: str | None = None

    def autoscaling(self) -> Autoscaling:
        return find_autoscaling() if self.spread else Autoscaling()

    def describe(self) -> str:
        return "this machine" if self.address is None else f"the Ray cluster at {self.address}"


@contextlib.contextmanager
def connect(threads: int) -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment(_SETTINGS))
        scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="tune-", ignore_cleanup_errors=True))
        )
        if "ray" in sys.modules and sys.modules["ray"].is_initialized():
            own = sys.modules["ray"].get_runtime_context().gcs_address
            yield Cluster(own, scratch, {}, spread=not own.startswith("127."))
        elif address := _running_cluster():
            # Each slot has four more processes on the head, which would cost it 15 s and 1 GB unless forked.
            ours = Path(sys.prefix) == Path(_NODES_ENVIRONMENT).expanduser() and launcher_file().exists()
            runtime = stack.enter_context(fork_server(threads)) if ours else {}
            stack.enter_context(_joined(address, runtime))
            python = f"{_NODES_ENVIRONMENT}/bin/python" if runtime else None
            yield Cluster(address, scratch, {}, spread=True, python=python)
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
        # Despite its name, this makes Ray listen on loopback alone on any system. It is read on import.
        loopback = {} if "ray" in sys.modules else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        _provide_token()
        runtime = stack.enter_context(fork_server(threads)) if forking else {}
        marks = stack.enter_context(reaping())
        with environment({**proxies, **loopback, **marks, **_EMBEDDED_SETTINGS}):
            import ray

            dashboard = options.setdefault("include_dashboard", False)
            with forking_set_up(runtime), contextlib.nullcontext() if dashboard else _as_plain_install():
                _start(runtime_env=runtime, log_to_driver=False, logging_level=logging.WARNING, **options)
        stack.callback(ray.shutdown)
        yield before


@contextlib.contextmanager
def _as_plain_install() -> Iterator[None]:
    """Where `ray[default]` is installed, Ray's agents spend seconds on imports for the dashboard."""
    name, modules = "ray.dashboard.optional_deps", cast(dict[str, Any], sys.modules)
    loaded, modules[name] = modules.get(name), None  # which makes the import fail
    try:
        yield
    finally:
        modules.pop(name, None)
        if loaded is not None:
            modules[name] = loaded


def _start(**options: Any) -> None:
    """Ray gives its agent a fixed 15 s to come up, which a busy machine or a cold network disk can miss."""
    import ray

    for _ in range(3):
        try:
            ray.init("local", **options)
            return
        except Exception as error:
            if "timed out during startup" not in str(error):
                raise
    raise SweepError("Ray did not start in time, three times over. Try again when the machine is less busy.")


def _provide_token() -> None:
    """Ray would make this same file on its first start, and announce that on the terminal from C++."""
    with contextlib.suppress(OSError):
        path = Path.home() / ".ray" / "auth_token"
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(secrets.token_hex(32))


@contextlib.contextmanager
def _joined(address: str, runtime: dict[str, str]) -> Iterator[None]:
    import ray

    try:
        ray.init(address, runtime_env=runtime, log_to_driver=False, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"RAY_ADDRESS={address}: {error}\n  Unset it to run on this machine.") from None
    try:
        yield
    finally:
        ray.shutdown()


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
    temp = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    with contextlib.suppress(OSError):
        address = Path(temp, "ray", "ray_current_cluster").read_text().strip()
    return address if address and _answers(address) else None


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError):
        return False
    return True
