"""Test hosts on this machine. Each has its own network, processes, /tmp and home, and no route out."""

import contextlib
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import uuid
from pathlib import Path

import psutil
import pytest

from tests.preloaded import STARTUP
from tests.sweeps import wait_for

CHECKOUT = Path(__file__).parents[1]
HOME, USER = "/tmp/home", "tester"
_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_UNSHARE = shlex.split("unshare --net --pid --mount --uts --ipc --fork --kill-child --mount-proc")
_SETTINGS = {
    "HOME": HOME,
    "USER": USER,
    "PYTHONPATH": STARTUP,
    "RAY_USAGE_STATS_ENABLED": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_worker_niceness": "0",
}


def require_hosts(*programs):
    missing = [name for name in ("unshare", "nsenter", "ip", *programs) if not shutil.which(name, path=_PATH)]
    if missing:
        pytest.skip(f"test hosts need these programs: {', '.join(missing)}")
    probe = [*_UNSHARE, "sh", "-c", "ip link add name one type bridge && ip link add name two type veth"]
    tried = subprocess.run(probe, capture_output=True, text=True, env={"PATH": _PATH})
    if tried.returncode:
        pytest.skip(f"network namespaces cannot be made here (it takes root): {tried.stderr.strip()}")


class Host:
    def __init__(self, folder, name, shared=None):
        """`shared` is a folder to be seen at /tmp/shared."""
        self.name, self.disk = name, folder / name
        self.home = self.disk / "home"
        self.home.mkdir(parents=True)
        files = {
            "passwd": f"{USER}:x:0:0::{HOME}:/bin/bash\nsshd:x:100:65534::/run/sshd:/bin/false\n",
            # As on Debian, the host's own name leads to loopback.
            "hosts": f"127.0.0.1 localhost\n127.0.1.1 {name}\n",
            "resolv.conf": "nameserver 127.0.0.1\n",
        }
        steps = [f"hostname {name}", "ip link set lo up"]
        for file, text in files.items():
            (self.disk / file).write_text(text)
            steps.append(shlex.join(["mount", "--bind", str(self.disk / file), f"/etc/{file}"]))
        # Python and the checkout stay in sight, even if they lie under /tmp.
        for path in {Path(sys.prefix), Path(sys.base_prefix), CHECKOUT}:
            if path.is_relative_to("/tmp"):
                (inside := self.disk / path.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
                steps.append(shlex.join(["mount", "--rbind", str(path), str(inside)]))
        if shared:
            (self.disk / "shared").mkdir()
            steps.append(shlex.join(["mount", "--bind", str(shared), str(self.disk / "shared")]))
        steps += [shlex.join(["mount", "--rbind", str(self.disk), "/tmp"])]
        steps += [f"mount -t tmpfs none {folder}" for folder in ("/run", "/dev/shm")]
        # The first process reaps orphans, and ends with its input, so also when the tests are killed.
        script = " && ".join([*steps, "mkdir /run/sshd", "(echo ready; exec cat)"]) + "; exit"
        self._outer = subprocess.Popen(
            [*_UNSHARE, "bash", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": _PATH},
        )
        assert self._outer.stdout.readline() == b"ready\n"
        self.pid = psutil.Process(self._outer.pid).children()[0].pid
        self._holder = psutil.Process(self.pid).children()[0].pid
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.power_off()

    def power_off(self):
        self._outer.kill()
        for process in (self._outer, *self._started):
            process.wait(60)
        self._outer.stdin.close()
        self._outer.stdout.close()

    def start(self, script, **env):
        log = self.disk / f"output-{uuid.uuid4().hex[:8]}.txt"
        env = _SETTINGS | {"PATH": f"{Path(sys.executable).parent}:{_PATH}"} | env
        command = ["nsenter", f"--target={self.pid}", "-n", "-p", "-m", "-u", "-i"]
        command += ["bash", "-c", f"cd; {script}"]
        with log.open("w") as output:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env
            )
        self._started.append(process)
        return Running(process, log)

    def run(self, script, code=0, **env):
        return self.start(script, **env).finish(code)

    def processes(self):
        """The command line of each process that runs there, but for the two that are the host itself."""
        own, found = Path(f"/proc/{self.pid}/ns/pid").readlink(), {}
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == own and process.pid != self.pid:
                    found[process] = " ".join(process.cmdline())
        return {p: line for p, line in found.items() if line and p.pid != self._holder}

    def crash(self):
        """Kills all that runs there. The disk stays."""
        while running := self.processes():
            for kind in (signal.SIGSTOP, signal.SIGKILL):  # so that none sees another die
                for process in running:
                    with contextlib.suppress(psutil.Error):
                        process.send_signal(kind)

    def serve_ssh(self, key):
        (self.home / ".ssh").mkdir(exist_ok=True)
        shutil.copy(f"{key}.pub", self.home / ".ssh/authorized_keys")
        shutil.copy(key, self.disk / "host_key")
        options = ["StrictModes=no", "UsePAM=no", "PasswordAuthentication=no", "PidFile=none"]
        sshd = shutil.which("sshd", path=_PATH)
        self.run(shlex.join([sshd, "-f", "/dev/null", "-h", "/tmp/host_key", *(f"-o{o}" for o in options)]))

    def lend_packages(self):
        """With no network, pip must find the dependencies installed. The project itself it has to build."""
        venv = self.home / ".warmsweep/venv"
        self.run("python -m venv --without-pip ~/.warmsweep/venv")
        packages = next(venv.glob("lib/*/site-packages"))
        # A login has no PYTHONPATH, and Debian's own sitecustomize would come before one on this path.
        start = f"import runpy; runpy.run_path('{STARTUP}/sitecustomize.py')"
        (packages / "lent.pth").write_text(f"{sysconfig.get_path('purelib')}\n{start}")
        for program, module in ("pip", "pip"), ("ray", "ray.scripts.scripts"):
            (venv / "bin" / program).write_text(
                f'#!/bin/sh\nexec ~/.warmsweep/venv/bin/python -m {module} "$@"\n'
            )
            (venv / "bin" / program).chmod(0o755)
        (venv / "pip.conf").write_text("[install]\nno-index = true\nno-build-isolation = false\n")


class Running:
    def __init__(self, process, log):
        self._process, self._log = process, log

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def finish(self, code=0, timeout=900):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout)
        assert self._process.poll() == code, self.output
        return self.output

    def wait_until(self, condition, timeout=600):
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert self._process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.2)
        return value

    def send(self, kind):
        """To the command, which must have been started with exec, and not to nsenter."""
        wait_for(psutil.Process(self._process.pid).children)[0].send_signal(kind)


def wire(switch, addresses):
    """Joins the hosts in one network, whose bridge is inside `switch`."""
    switch.run("ip link add switch type bridge && ip link set switch up")
    for host, address in addresses.items():
        device = "switch" if host is switch else "eth0"
        if host is not switch:
            pair = shlex.split(f"ip link add name {host.name} type veth peer name eth0 netns {host.pid}")
            inside = ["nsenter", f"--target={switch.pid}", "-n"]
            subprocess.run([*inside, *pair], check=True, env={"PATH": _PATH})
            switch.run(f"ip link set {host.name} master switch up")
        host.run(f"ip address add {address}/24 dev {device} && ip link set {device} up")
