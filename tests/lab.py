"""A laptop, a head and a worker, with SSH between them, as the root `cluster.yaml` expects to find them."""

import contextlib
import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch

from tests.hosts import CHECKOUT, USER, Host, require_hosts, wire

LAPTOP, HEAD, WORKER = "10.66.0.1", "10.66.0.2", "10.66.0.3"
# Logical ones. A real one would be the same on both hosts.
GPUS = 0 if torch.cuda.is_available() else 1


@dataclass
class Lab:
    laptop: Host
    head: Host
    worker: Host
    key: Path


@contextlib.contextmanager
def lab_in(folder):
    require_hosts("ssh", "sshd", "ssh-keygen", "rsync", "flock")
    with Host(folder, "laptop") as laptop, Host(folder, "head") as head, Host(folder, "worker") as worker:
        wire(laptop, {laptop: LAPTOP, head: HEAD, worker: WORKER})
        key = laptop.home / ".ssh/id_ed25519"
        key.parent.mkdir()
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        for host in (head, worker):
            host.serve_ssh(key)
            host.lend_packages()
            # One slot on each host, on any machine.
            resources = json.dumps({"CPU": 1, "GPU": GPUS})
            settings = f"RAY_OVERRIDE_RESOURCES='{resources}' RAY_worker_niceness=0"
            (host.home / ".bashrc").write_text(f"export {settings}\n")
        shutil.copy(key, head.home / ".ssh")
        _clone(laptop.home / "clone")
        yield Lab(laptop, head, worker, key)


def _clone(clone):
    for name in ("tune", "trainables", "search_spaces"):
        shutil.copytree(CHECKOUT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "constraints.txt", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, clone)
    answers = {"head_ip": HEAD, "worker_ips": f"[{WORKER}]", "ssh_user": USER}
    filled, count = re.subn(
        r"(\w+): .*# FILL IN",
        lambda line: f"{line[1]}: {answers[line[1]]} #",
        (CHECKOUT / "cluster.yaml").read_text(),
    )
    assert count == len(answers)
    (clone / "cluster.yaml").write_text(filled)
