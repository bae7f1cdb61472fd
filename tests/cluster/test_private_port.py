"""The head's MLflow port lets in only its owner."""

import os
import socket
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from tune.cluster.private_port import open_private_port


@pytest.fixture
def served():
    """Yields the port of a server that echoes, and all that it has heard."""
    heard = []

    class Echo(socketserver.StreamRequestHandler):
        def handle(self):
            heard.append(self.rfile.readline())
            self.wfile.write(heard[-1])

    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socketserver.UnixStreamServer(f"{folder}/socket", Echo) as server,
        open_private_port(0, Path(folder, "socket")) as listener,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield listener.getsockname()[1], heard
        listener.shutdown(socket.SHUT_RDWR)
        server.shutdown()


def test_the_owner_gets_through(served):
    line = b"x" * 3_000_000 + b"\n"
    with socket.create_connection(("127.0.0.1", served[0])) as client:
        client.sendall(line)
        assert client.makefile("rb").read() == line


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to be another user")
def test_another_user_does_not_even_if_it_hangs_up_at_once(served):
    port, heard = served
    for user, word, then in (65534, "no", ""), (65534, "no", "cat <&3"), (0, "yes", "cat <&3"):
        script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; echo {word} >&3; {then}"
        subprocess.run(["bash", "-c", script], user=user, cwd="/", capture_output=True, timeout=30)
    assert heard == [b"yes\n"]
