"""The Slurm job that this process runs in: what its variables say, and what `scontrol` does."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from tune.errors import SweepError

# Lightning and many scripts take these for a sign that Slurm has started one process for each rank.
TASK_VARIABLES = tuple(
    f"SLURM_{name}" for name in ("NTASKS", "NPROCS", "NTASKS_PER_NODE", "PROCID", "LOCALID", "NODEID")
)
# Slurm numbers its own steps, such as the shell of `salloc`, from the top of 32 bits.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
_QUEUED = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "STOPPED", "REQUEUED", "REQUEUE_HOLD")
_SECONDS_TO_ANSWER = 20


@dataclass(frozen=True)
class Share:
    """What a job has of one node. `memory` is in bytes, and None if the job has named no amount."""

    cpus: int
    gpus: int
    memory: int | None


@dataclass(frozen=True)
class JobStatus:
    """What Slurm's controller says of a job. Times are in seconds since 1970."""

    state: str
    start: float | None
    # None without a time limit.
    end: float | None
    preempted: bool
    is_batch: bool
    may_requeue: bool
    # The number of GPUs, by compressed list of nodes.
    gpus: Mapping[str, int]
    # They were asked for by the job or the task, and not by the node, so a step does not inherit a node's.
    pools_gpus: bool

    @classmethod
    def parse(cls, text: str) -> "JobStatus":
        def field(name: str) -> str:
            found = re.search(rf"(?<!\S){name}=(\S*)", text.partition("\n")[2])  # the first line has its name
            return found[1] if found else ""

        def moment(name: str) -> float | None:
            return float(field(name)) if field(name).isdigit() else None

        return cls(
            state=field("JobState"),
            start=moment("StartTime"),
            end=None if field("TimeLimit") == "UNLIMITED" else moment("EndTime"),
            preempted=moment("PreemptTime") is not None,
            is_batch=field("BatchFlag") not in ("", "0"),
            may_requeue=field("Requeue") == "1",
            gpus={
                nodes: sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:(,]+)?:(\d+)(?=[(,]|$)", gres)))
                for nodes, gres in re.findall(r"^\s*Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", text, re.MULTILINE)
            },
            pools_gpus=any("gpu" in field(f"TresPer{unit}") for unit in ("Job", "Task", "Socket")),
        )


@dataclass(frozen=True)
class SlurmJob:
    """A job, as one of its processes sees it."""

    id: str
    variables: Mapping[str, str]

    @property
    def key(self) -> str:
        """Names the job among those of all clusters that share a disk. A requeue keeps it."""
        return f"{self.variables.get('SLURM_CLUSTER_NAME', '')}/{self.id}"

    @property
    def node(self) -> str | None:
        """None in a shell that `salloc` has started on a login node."""
        return self.variables.get("SLURMD_NODENAME")

    @property
    def restarts(self) -> int:
        return self._number("RESTART_COUNT")

    @property
    def task(self) -> int:
        """Which copy this is, of a command that `srun` has started once for each task."""
        return self._number("PROCID") if self._in_step else 0

    @property
    def node_list(self) -> str:
        """In Slurm's compressed form. A step keeps to its own nodes, since other steps may have the rest."""
        return self.variables.get("SLURM_STEP_NODELIST" if self._in_step else "SLURM_JOB_NODELIST", "")

    @property
    def is_all_here(self) -> bool:
        """Whether this process can itself reach all that the sweep may use."""
        return self._number("STEP_NUM_TASKS" if self._in_step else "JOB_NUM_NODES") <= 1

    @property
    def share(self) -> Share:
        """Of this node."""
        cpus = self._number("CPUS_ON_NODE") or 1
        listed = self.variables.get("SLURM_STEP_GPUS" if self._in_step else "SLURM_JOB_GPUS", "")
        gpus = self._number("GPUS_ON_NODE") or len(re.findall(r"[^,]+", listed))
        number = self._number
        megabytes = number("MEM_PER_NODE") or number("MEM_PER_CPU") * cpus or number("MEM_PER_GPU") * gpus
        return Share(cpus, gpus, megabytes * 2**20 or None)

    def status(self) -> JobStatus:
        return _status(self.id)

    def requeue(self) -> None:
        _scontrol("requeue", self.id)

    def is_another_in_queue(self, key: str | None) -> bool:
        """Whether `key` names another job of this cluster, which runs or waits to."""
        cluster, _, number = (key or "").rpartition("/")
        if key == self.key or not number or f"{cluster}/{self.id}" != self.key:
            return False
        try:
            return _status(number).state in (*_QUEUED, "COMPLETING")
        except SweepError:  # Slurm forgets a job minutes after its end
            return False

    @property
    def _in_step(self) -> bool:
        step = self.variables.get("SLURM_STEP_ID", "")
        return step.isdigit() and int(step) < _FIRST_SPECIAL_STEP

    def _number(self, name: str) -> int:
        text = self.variables.get(f"SLURM_{name}", "")
        return int(text) if text.isdecimal() else 0


def current_job() -> SlurmJob | None:
    number = os.environ.get("SLURM_JOB_ID")
    return SlurmJob(number, dict(os.environ)) if number else None


def job_to_run_on() -> SlurmJob | None:
    """The job whose nodes a sweep uses. RAY_ADDRESS outranks it."""
    return None if os.environ.get("RAY_ADDRESS") else current_job()


def leave_to_first_task() -> None:
    """Ends this process if it is one of the further copies that `srun` has started."""
    if (job := current_job()) and job.task:
        print(f"Task {job.task} of srun leaves the sweep to task 0.", file=sys.stderr)
        raise SystemExit(0)


def move_to_job() -> None:
    """From the shell of `salloc` on a login node, runs this command again on the job's nodes."""
    if (job := job_to_run_on()) and job.node is None:
        command = ["srun", "--overlap", "--mpi=none", "--disable-status", sys.executable, *sys.orig_argv[1:]]
        try:
            os.execvp("srun", command)
        except OSError as error:
            raise SweepError(_cannot_run("srun", error)) from None


def host_names(node_list: str) -> list[str]:
    return _scontrol("show", "hostnames", node_list).split()


def _status(number: str) -> JobStatus:
    # The last task of an array has the array's own id, for which Slurm lists every task.
    records = re.split(r"^(?=JobId=)", _scontrol("--details", "show", "job", number), flags=re.MULTILINE)
    for record in records:
        if record.startswith(f"JobId={number} "):
            return JobStatus.parse(record)
    raise SweepError(f"scontrol does not list job {number}.")


def _scontrol(*words: str) -> str:
    try:
        done = subprocess.run(
            ["scontrol", *words],
            capture_output=True,
            text=True,
            errors="replace",
            stdin=subprocess.DEVNULL,
            timeout=_SECONDS_TO_ANSWER,
            # Else times are local, with no zone.
            env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
        )
    except OSError as error:
        raise SweepError(_cannot_run("scontrol", error)) from None
    except subprocess.TimeoutExpired:
        raise SweepError(f"scontrol {' '.join(words)}: Slurm does not answer.") from None
    if done.returncode:
        raise SweepError(f"scontrol {' '.join(words)}: {(done.stderr or done.stdout).strip()}")
    return done.stdout


def _cannot_run(program: str, error: OSError) -> str:
    return f"SLURM_JOB_ID is set, but {program} cannot be run: {error.strerror}."
