"""What a node must find out about its network before Ray starts on it."""

import contextlib
import socket
from collections.abc import Iterator

import psutil

# Ray's, by the names of their ports' options.
AGENTS = ("dashboard-agent-grpc", "metrics-export", "runtime-env-agent")


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        probes = [held.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("", 0))
        return [probe.getsockname()[1] for probe in probes]


def address_towards(host: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))  # only chooses a route, and sends nothing
        return str(probe.getsockname()[0])


def gloo_settings(address: str | None) -> dict[str, str]:
    """Names its interface. gloo would look up the host's name, which on Debian leads to loopback."""
    for interface, addresses in psutil.net_if_addrs().items():
        if any(known.address == address for known in addresses):
            return {"GLOO_SOCKET_IFNAME": interface}
    return {}


@contextlib.contextmanager
def refusing_proxy() -> Iterator[str]:
    """For `http_proxy`. Ray asks cloud metadata addresses where it runs, even with usage statistics off."""
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed_port.getsockname()[1]}"
