"""Patches of Ray, and uses of its private names, undocumented settings and files.

Ray reads some settings on import, so importing this module does not import Ray. A patch that only buys
speed stays if `make sweep` is 5% slower without it, and gives way where Ray has changed.
"""

import contextlib
import functools
import os
import secrets
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tune.compat.patching import patched
from tune.system.import_path import REDIRECT

# Read by Ray in the driver. Those of Ray Train are passed on to its processes.
DRIVER_SETTINGS = {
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
    # Above 1, Tune asks a relay for a list of results.
    "TUNE_RESULT_BUFFER_LENGTH": "1000",
}
# Ray raises a bare Exception when its agent is late, so only the message tells that case.
STARTUP_TIMEOUT = "timed out during startup"
# The argument of `ray.init` that `ray start` calls --memory.
MEMORY_OPTION = "_memory"
# Ray keeps the first token that a process has read.
_TOKEN = secrets.token_hex(32)


def ping(actor: Any) -> Any:
    """A reference that is ready once the actor answers. Ray Train's workers have no public method for it."""
    return actor.__ray_ready__.remote()


def call_in_actor(actor: Any, function: Callable[..., Any], *args: Any) -> Any:
    """A reference to `function(instance, *args)`, run on the main thread of an actor that is not ours."""
    return actor.__ray_call__.remote(function, *args)


def answer_for_ray_train(utilities: Any, devices: list[Any]) -> None:
    """Makes Ray Train's functions use these for good, in a process that is no worker of Ray's."""
    from ray._private import auto_init_hook
    from ray.train.v2._internal.execution.train_fn_utils import set_train_fn_utils
    from ray.train.v2.torch import train_loop_utils

    set_train_fn_utils(utilities)
    train_loop_utils.get_devices_distributed = lambda: [*devices]
    auto_init_hook.enable_auto_connect = False  # or a call of Ray would start a cluster in each trial


@contextlib.contextmanager
def if_it_fits(patch: Callable[..., contextlib.AbstractContextManager[Any]], *args: Any) -> Iterator[None]:
    """Applies a patch that only buys speed, unless this Ray lacks what it replaces."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, AttributeError):
            stack.enter_context(patch(*args))
        yield


def keeping_tunes_actors() -> contextlib.AbstractContextManager[Any]:
    """Makes Tune keep each actor that it has asked for.

    It would keep only one that is idle, and kill one that is starting as soon as another is free. With
    short trials it then starts a process for most of them, and serves them all through one actor.
    It saves about 6% of `make sweep`.
    """
    from ray.tune.execution.tune_controller import TuneController

    reuse = TuneController._maybe_reuse_cached_actor

    def reuse_if_it_has_none(controller: Any, trial: Any) -> bool:
        with contextlib.suppress(AttributeError):
            if trial in controller._trial_to_actor:
                return trial in controller._resetting_trials
            controller._actor_cache.increase_max(trial.placement_group_factory)
        return bool(reuse(controller, trial))

    return patched(TuneController, _maybe_reuse_cached_actor=reuse_if_it_has_none)


@contextlib.contextmanager
def starting_privately() -> Iterator[None]:
    """For the call that starts an embedded Ray.

    It listens on loopback also if Ray was imported before `LOOPBACK_ONLY` was set. Its processes get groups
    of their own, so that a signal to the driver's group does not end them before the sweep is closed.
    """
    from ray._private import ray_constants, services

    with (
        patched(ray_constants, ENABLE_RAY_CLUSTER=False),
        patched(services, ConsolePopen=functools.partial(services.ConsolePopen, process_group=0)),
    ):
        yield


def choosing_store_address(choose: Callable[[], tuple[str, int]]) -> contextlib.AbstractContextManager[Any]:
    """Replaces the function that Ray Train runs in rank 0 to find an address and a port for torch's store."""
    from ray.train.torch import config

    return patched(config, get_address_and_port=choose)


def passing_loops_by_value() -> contextlib.AbstractContextManager[Any]:
    """Keeps a trainer's function out of the object store, so that the driver owns nothing there.

    A signal from a job scheduler ends Ray's node too. Ray would then try to recover the driver's objects,
    find the store gone, and end the driver from native code before it has closed the sweep.
    """
    from ray.train.v2.api import data_parallel_trainer

    return patched(data_parallel_trainer, ObjectRefWrapper=_ByValue)


class _ByValue:
    def __init__(self, value: Any) -> None:
        self._value = value

    def get(self) -> Any:
        return self._value


def without_idle_actors(may_grow: bool) -> contextlib.AbstractContextManager[Any]:
    """Keeps a trainer from starting actors that have no work here. Even an idle one wakes every 10 ms.

    A slot is given no Ray datasets. The cleaner of placement groups can only ask the dashboard, and the
    coordinator only speaks to an autoscaler. It saves about 7% of `make sweep`.
    """
    from ray._private.worker import get_dashboard_url
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
    from ray.train.v2.api import data_parallel_trainer
    from ray.train.v2.api.callback import RayTrainCallback

    class AsksForNoNodes(FixedScalingPolicy):
        def _send_resource_request(self) -> None:
            pass

        _maybe_send_resource_request = _cancel_resource_request = _send_resource_request

    parts: dict[str, Any] = {"DatasetsCallback": lambda **_: RayTrainCallback()}
    if not get_dashboard_url():
        parts["PlacementGroupCleanerCallback"] = RayTrainCallback
    if not may_grow:
        parts["create_scaling_policy"] = AsksForNoNodes
    return patched(data_parallel_trainer, **parts)


def import_path_options() -> dict[str, Any]:
    """The arguments of `ray.init` that keep a project's own `tune.py` from hiding this package in workers."""
    if REDIRECT not in sys.path:
        return {}
    from ray.job_config import JobConfig

    return {"job_config": JobConfig(_py_driver_sys_path=_StaysLast([REDIRECT]))}


class _StaysLast(list[str]):
    """Ray extends this list by the current folder, and a worker puts the last entry first on its path."""

    def extend(self, entries: Iterable[str]) -> None:
        self[:0] = entries


@contextlib.contextmanager
def forking_set_up(runtime: dict[str, str]) -> Iterator[None]:
    """Replaces `sys.executable` for the call that starts Ray, given what `fork_server` has yielded.

    Ahead of `py_executable`, Ray runs `setup_worker.py` with `sys.executable`, which spends a second
    on importing Ray. A stand-in for Python makes that a fork too, and passes every other script on.
    It also puts two monitors to sleep, which ray.init always starts: an embedded Ray has no autoscaler
    and sends no logs to the driver, and they would take seconds to start and some percent of a core.
    Together that saves about a fifth of `make sweep`.
    """
    python, client = sys.executable, runtime.get("py_executable")
    if client:
        stand_in = Path(shlex.split(client)[-1]).with_name("python")
        stand_in.write_text(
            f'#!/bin/sh\ncase "$1" in */setup_worker.py) exec {client} "$@";; esac\n'
            'case "$2" in */ray/*/log_monitor.py|*/ray/autoscaler/*/monitor.py) exec sleep 99999999;; esac\n'
            f'exec {shlex.quote(python)} "$@"\n'
        )
        stand_in.chmod(0o700)
        if os.access(stand_in, os.X_OK):  # not where the folder is mounted noexec
            sys.executable = str(stand_in)
    try:
        yield
    finally:
        sys.executable = python


def provide_token() -> dict[str, str]:
    """Makes the token file that Ray would make on its first start, and announce on the terminal from C++.

    Returns the variables to start Ray with. They hold the token if the home folder is read-only.
    """
    path = Path.home() / ".ray" / "auth_token"
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(_TOKEN)
    is_given = os.access(path, os.R_OK) or os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
    return {} if is_given else {"RAY_AUTH_TOKEN": _TOKEN}
