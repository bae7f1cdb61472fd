"""Imports once what Ray's processes need, and forks one for each client."""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
from typing import Any

from tune.backends.ray.forking import CLIENT
from tune.system.process import use_huge_pages

_EARLY = ("torch", "pandas", "pyarrow")
# Ray reads its settings on import, so these wait for the environment that it gives its first process.
_OURS = ("tune.backends.ray.worker", "tune.worker.template", "tune.backends.ray.relay")
_LATE = ("ray.train.torch", "ray.tune", *_OURS)
# Each of Ray's processes imports these if they are installed.
_OPTIONAL = ("pydantic.v1", "starlette.datastructures")

# These may go to every process of a job. The server must outlast them, to end its forks.
_IGNORED = (signal.SIGHUP, signal.SIGTERM)

Request = dict[str, Any]


def serve(listener: socket.socket) -> Request | None:
    """Returns a request in each child, and None in the server when the driver has gone."""
    clients: dict[int, socket.socket] = {}
    while True:
        ready = select.select([sys.stdin, listener, *clients.values()], [], [], 0.2)[0]
        for pid, client in list(clients.items()):
            # A child and its client end together, whichever of them goes first.
            if leaving := client in ready or sys.stdin in ready:
                os.kill(pid, signal.SIGKILL)
            if os.waitpid(pid, 0 if leaving else os.WNOHANG)[0]:
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)  # its loader processes
                clients.pop(pid).close()
        if sys.stdin in ready:
            return None
        if listener in ready:
            client = listener.accept()[0]
            with contextlib.suppress(OSError, ValueError):  # the client was killed meanwhile
                if request := _fork(client, clients):
                    for inherited in (listener, client, *clients.values()):
                        inherited.close()
                    return request


def _fork(client: socket.socket, clients: dict[int, socket.socket]) -> Request | None:
    streams = socket.recv_fds(client, 1, 3)[1]
    try:
        with client.makefile("rb") as lines:
            request: Request = json.loads(lines.readline())
        environment = request["environment"]
        if not environment.get("PYTHONHASHSEED", "").isdigit():
            environment["PYTHONHASHSEED"] = os.environ["PYTHONHASHSEED"]
        if environment["PYTHONHASHSEED"] != os.environ["PYTHONHASHSEED"]:
            client.close()  # a fork would have ours, so the client starts Python itself
            return None
        environment[CLIENT] = os.environ[CLIENT]
        if _LATE[-1] not in sys.modules:
            os.environ.update(environment)
            for module in _OPTIONAL:
                with contextlib.suppress(ImportError):
                    importlib.import_module(module)
            _preload(_LATE)
        if pid := os.fork():
            clients[pid] = client
            client.sendall(b".")
            return None
        for descriptor, stream in enumerate(streams):
            os.dup2(stream, descriptor)
        return request
    finally:
        for stream in streams:
            os.close(stream)


def _become(request: Request) -> None:
    os.setpgid(0, 0)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.modules["numpy"].random.seed()  # or all forks would draw the same numbers
    gc.enable()
    sys.argv = request["argv"]
    with contextlib.suppress(SystemExit):
        runpy.run_path(sys.argv[0], run_name="__main__")
    # Unloading the modules would copy every page that this fork shares.
    exiting = importlib.import_module("tune.worker.exiting")
    exiting.leave(exiting.OpenFiles())


def _preload(modules: tuple[str, ...]) -> None:
    for module in modules:
        importlib.import_module(module)
    # A collection in a child would write to every page that it shares with the others.
    gc.freeze()
    use_huge_pages()


def main() -> None:
    before = {kind: signal.signal(kind, signal.SIG_IGN) for kind in _IGNORED}
    gc.disable()
    from tune.compat.torch import import_compiler

    import_compiler()
    _preload(_EARLY)
    request = serve(socket.socket(fileno=int(sys.argv[1])))
    if request is None:
        os._exit(0)
    for kind, handler in before.items():
        signal.signal(kind, handler)
    _become(request)


if __name__ == "__main__":
    main()
