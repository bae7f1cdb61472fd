"""Starts an embedded Ray's processes as forks of one that has already imported Ray Train and torch.

Each TorchTrainer needs several processes, and each of those would spend 2 to 5 seconds on the
same imports. Ray's `py_executable` lets `client.py` stand in for Python and ask `server.py` for a fork.
"""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from tune.system.hash_seed import chosen_hash_seed
from tune.system.process import can_fork, temporary_folder

# The server passes it on to its forks.
CLIENT = "TUNE_FORK_CLIENT"


def forking_python() -> list[str] | None:
    """In a fork of the server, the words that stand in for Python."""
    return shlex.split(os.environ.get(CLIENT, "")) or None


@contextlib.contextmanager
def fork_server(threads: int) -> Iterator[dict[str, str]]:
    """Yields the runtime environment that uses it. `threads` is what numerical libraries read on import."""
    if not can_fork():
        yield {}
        return
    here = Path(__file__).parent
    # The folder is private to this user, and with it the socket.
    with temporary_folder(for_sockets=True) as folder, socket.socket(socket.AF_UNIX) as listener:
        address = f"{folder}/fork"
        listener.bind(address)
        listener.listen(1024)
        settings = {"OMP_NUM_THREADS": str(threads), "MKL_NUM_THREADS": str(threads)}
        client = shlex.join([sys.executable, "-IS", str(here / "client.py"), address])
        settings |= {"PYTHONHASHSEED": str(chosen_hash_seed()), CLIENT: client}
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
            yield {"py_executable": client}
