"""Run by Ray in place of Python: has the server fork the process, and lives as long as that does."""

import json
import os
import socket
import sys


def main() -> None:
    address, *argv = sys.argv[1:]
    request = json.dumps({"argv": argv, "environment": dict(os.environ), "folder": os.getcwd()})  # noqa: PTH109
    server = socket.socket(socket.AF_UNIX)
    try:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(request.encode() + b"\n")
        forked = server.recv(1)
    except OSError:
        forked = b""
    if not forked:
        os.execv(sys.executable, [sys.executable, *argv])  # slower, and just as right
    server.recv(1)


if __name__ == "__main__":
    main()
