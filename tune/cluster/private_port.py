"""A loopback port that only this user's programs can use. It needs Linux, as a cluster's head does.

MLflow's server has no login, and gives any file of its owner to whoever reaches it. So it listens on a socket
in a private folder, and this passes connections on. Unlike a password, that asks nothing of its clients.
"""

import contextlib
import os
import socket
import sys
import threading
from pathlib import Path

_ESTABLISHED = "01"


def open_private_port(port: int, target: Path) -> socket.socket:
    """Serves on threads, until the socket that it returns is shut down."""
    listener = socket.create_server(("127.0.0.1", port))

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=_serve, args=(listener.accept()[0], target), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener


def _serve(client: socket.socket, target: Path) -> None:
    with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
        if _user_of(client) == os.getuid():
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(str(target))
            (answers := threading.Thread(target=_copy, args=(server, client), daemon=True)).start()
            _copy(client, server)
            answers.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**18):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _user_of(client: socket.socket) -> int | None:
    """Who owns the other end. One that is closed already is listed as root's, so it does not count."""
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (client.getpeername(), client.getsockname())
    ]
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
    return next((int(row[7]) for row in rows if row[1:4] == [*ends, _ESTABLISHED]), None)
