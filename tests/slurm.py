"""A real Slurm on two test hosts that share one folder."""

import contextlib
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.hosts import CHECKOUT, USER, Host, require_hosts, wire
from tests.preloaded import STARTUP
from tests.sweeps import wait_for

ADDRESSES = {"one": "10.67.0.1", "two": "10.67.0.2"}
SHARED = "/tmp/shared"
_VARIABLES = {"SLURM_CONF": "/tmp/slurm/slurm.conf", "PYTHONPATH": f"{CHECKOUT}:{STARTUP}"}
_NODES = "\n".join(
    f"NodeName={name} NodeAddr={address} CPUs=4 RealMemory=16000 Gres=gpu:2"
    for name, address in ADDRESSES.items()
)
_CONFIG = f"""
ClusterName=test
SlurmctldHost=one({ADDRESSES["one"]})
SlurmUser={USER}
SlurmdUser={USER}
AuthInfo=socket=/run/munge.socket,cred_expire=5
StateSaveLocation=/tmp/slurm/state
SlurmdSpoolDir=/tmp/slurm/spool
SlurmctldLogFile=/tmp/slurm/slurmctld.log
SlurmdLogFile=/tmp/slurm/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
ReturnToService=2
# So that a busy machine, which is slow to close a sweep, does not fail a test.
OverTimeLimit=10
KillWait=120
{_NODES}
PartitionName=all Nodes=ALL Default=YES
"""


@dataclass
class Slurm:
    hosts: list[Host]
    shared: Path

    def run(self, script, code=0):
        return self.hosts[0].run(f"cd {SHARED}; {script}", code, **_VARIABLES).strip()

    def field(self, job, name):
        return self.run(f"squeue --noheader --states=all --jobs={job} --Format={name}")


@contextlib.contextmanager
def slurm_in(folder):
    require_hosts("slurmctld", "slurmd", "sbatch", "munged")
    (shared := folder / "shared").mkdir()
    key = secrets.token_bytes(64)
    with Host(folder, "one", shared) as one, Host(folder, "two", shared) as two:
        wire(one, {host: ADDRESSES[host.name] for host in (one, two)})
        for host in (one, two):
            (own := host.disk / "slurm").mkdir()
            (own / "slurm.conf").write_text(_CONFIG)
            # Slurm wants a device for each GPU, and any will do.
            (own / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
            (own / "key").write_bytes(key)
            (own / "key").chmod(0o600)
            files = " ".join(f"--{name}-file=/tmp/slurm/{name}" for name in ("key", "pid", "log", "seed"))
            host.run(f"mkdir /tmp/slurm/{{state,spool}}; munged --force --socket=/run/munge.socket {files}")
            host.run("slurmctld && slurmd" if host is one else "slurmd", **_VARIABLES)
        slurm = Slurm([one, two], shared)
        wait_for(lambda: slurm.run("sinfo --noheader --states=idle --format=%D || true") == "2")
        shutil.copy(CHECKOUT / "docs/clusters/sweep.sbatch", shared)
        yield slurm
