"""Starts an embedded Ray's processes as forks of one that has already imported Ray Train and torch.

Each TorchTrainer needs half a dozen processes, and each of those would spend 2 to 5 seconds on the
same imports. Ray's `py_executable` lets `client.py` stand in for Python and ask `server.py` for a fork.
"""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def fork_server(threads: int) -> Iterator[dict[str, str]]:
    """Yields the runtime environment that uses it. `threads` is what numerical libraries read on import."""
    # On macOS, system libraries make a fork without exec unsafe.
    if sys.platform != "linux" or os.environ.get("TUNE_FORK") == "0":
        yield {}
        return
    here = Path(__file__).parent
    # The folder is private to this user, and with it the socket.
    with tempfile.TemporaryDirectory(prefix="tune-") as folder, socket.socket(socket.AF_UNIX) as listener:
        address = f"{folder}/fork"
        listener.bind(address)
        listener.listen(1024)
        settings = {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
        server = subprocess.Popen(
            [sys.executable, "-P", str(here / "server.py"), str(listener.fileno())],
            # It ends when this pipe closes, so also when the driver is killed.
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            # Any other way of counting GPUs starts CUDA, which a fork could then not use.
            env=os.environ | settings | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
            process_group=0,
        )
        listener.close()
        with server:
            yield {"py_executable": shlex.join([sys.executable, "-IS", str(here / "client.py"), address])}


@contextlib.contextmanager
def forking_set_up(runtime: dict[str, str]) -> Iterator[None]:
    """For the call that starts Ray, given what `fork_server` has yielded.

    Ahead of `py_executable`, Ray runs `setup_worker.py` with `sys.executable`, which spends a second
    on importing Ray. A stand-in for Python makes that a fork too, and passes every other script on.
    It also puts two monitors to sleep, which ray.init always starts: an embedded Ray has no autoscaler
    and sends no logs to the driver, and they would take seconds to start and some percent of a core.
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
