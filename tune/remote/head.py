"""Reaches the head of the cluster that a cluster file describes, by SSH."""

import contextlib
import io
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from tune.errors import InputError, SweepError

_SSH_OPTIONS = ["ConnectTimeout=20", "ServerAliveInterval=5", "ServerAliveCountMax=6", "LogLevel=ERROR"]
# 192.0.2.x is reserved for examples.
_PLACEHOLDER = "192.0.2."


class Head:
    """An SSH connection to a cluster's head, for running scripts and opening tunnels."""

    def __init__(self, cluster: str) -> None:
        self.cluster = cluster
        config = _read(cluster)
        provider, options = config["provider"], list(_SSH_OPTIONS)
        if "head_ip" in provider:
            address = str(provider.get("external_head_ip", provider["head_ip"]))
            options.append("StrictHostKeyChecking=accept-new")
        else:
            config, address = _find_cloud_head(cluster, config)
            # As Ray's launcher does, since a cloud gives one address to machine after machine.
            options += ["StrictHostKeyChecking=no", f"UserKnownHostsFile={os.devnull}"]
        if address.startswith(_PLACEHOLDER):
            raise InputError(f"{cluster}: head_ip is still the example's. Fill in the marked lines.")
        auth = config["auth"]
        if "ssh_proxy_command" in auth:
            options.append(f"ProxyCommand={auth['ssh_proxy_command']}")
        key = ["-i", str(auth["ssh_private_key"])] if "ssh_private_key" in auth else []
        self.is_cloud = "head_ip" not in provider
        self.login = f"{auth['ssh_user']}@{address}"
        self.wants_token = config.get("auth_mode", "token") == "token"
        self._ssh = ["ssh", "-T", *key, *(part for option in options for part in ("-o", option))]

    @contextlib.contextmanager
    def running(self, script: str, *options: str) -> Iterator[io.BufferedReader]:
        """Yields what the shell script prints. Its input closes when this process ends, in whatever way."""
        # The mark shows that the login worked, and where the greetings of its start-up files end.
        command = [*self._ssh, *options, "--", self.login, f"echo; echo tune-ready; {script}"]
        try:
            ssh = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except FileNotFoundError:
            raise InputError("cluster= needs the ssh program. Install an OpenSSH client.") from None
        with ssh:
            try:
                assert isinstance(ssh.stdout, io.BufferedReader)
                if b"tune-ready\n" not in ssh.stdout:
                    raise SweepError(f"{self.cluster}: cannot log in to the head. Try: ssh {self.login}")
                yield ssh.stdout
            finally:
                ssh.terminate()

    @contextlib.contextmanager
    def tunnel(self, port: int) -> Iterator[tuple[str, io.BufferedReader]]:
        """Yields a local URL for a port on the head's loopback, and a stream that ends with the tunnel."""
        local = _free_port(port)
        forward = ["-o", "ExitOnForwardFailure=yes", "-L", f"127.0.0.1:{local}:127.0.0.1:{port}"]
        # A shared connection would keep the tunnel open after this process has gone.
        with self.running("exec cat", "-S", "none", *forward) as stream:
            yield f"http://127.0.0.1:{local}", stream


def _read(cluster: str) -> dict[str, Any]:
    try:
        config = yaml.safe_load(Path(cluster).expanduser().read_bytes())
    except OSError as error:
        raise InputError(
            f"cluster={cluster}: {error.strerror}. Name the file that you gave to ray up."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"cluster={cluster}: this is not YAML: {error}") from None
    for section, key in ("provider", "type"), ("auth", "ssh_user"):
        has_section = isinstance(config, dict) and isinstance(config.get(section), dict)
        if not (has_section and key in config[section]):
            raise InputError(
                f"cluster={cluster}: it has no {section}.{key}. Name the file that you gave to ray up."
            )
    return dict(config)


def _find_cloud_head(cluster: str, config: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The file with the SSH key that `ray up` made filled in, and the head's address."""
    from ray.autoscaler import sdk

    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return sdk.bootstrap_config(config), sdk.get_head_node_ip(str(Path(cluster).expanduser()))
    except Exception as error:  # each cloud's library has its own
        raise SweepError(
            f"{cluster}: the head was not found: {error}\n  Start it with: ray up {cluster}"
        ) from None


def _free_port(preferred: int) -> int:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
