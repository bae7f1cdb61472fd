"""Ways to run a sweep in a test: simulated with no process, on the shared Ray, or as a user's command."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time
import uuid
import zipfile
from functools import partial
from pathlib import Path

import psutil
import yaml

from tests.preloaded import MARK
from tests.simulation import SimulatedBackend
from tune.driver.controller import Controller
from tune.driver.jobs import JobSettings
from tune.driver.search import Search
from tune.driver.setup import Request, open_sweep
from tune.storage.record import Record

SETTINGS = {"metric": "score", "mode": "max", "trials": 4, "epochs": 3, "mlflow": False}
ONE_RANGE = {"x": {"uniform": [0, 1]}}


class Crash(Exception):
    pass


def space_in(folder, **settings):
    return {
        "trainable": "trainables.digits",
        "output": str(folder),
        "params": ONE_RANGE,
        **SETTINGS,
        **settings,
    }


def simulate(
    folder, curve, *, resume=None, crash_after=None, retry_failed=False, warn=lambda text: None,
    resumable=False, slots=1, listener=lambda record, event: None, after_write=lambda recorder: None,
    by_job=False,
    **settings,
):  # fmt: skip
    """The real controller, sampler and record, with `curve(params, epoch)` for a worker.

    `curve` gives the score, a dict of values, or None. A checkpoint holds its trial's number and epoch.
    With `crash_after`, the driver dies when that many events are in the journal, before their effects.
    `resumable` checkpoints let trials wait for a promotion. Several `slots` take turns in a seeded order.
    With `by_job`, the curve gets the job in place of its parameters.
    """
    with open_sweep(Request("sweep", space_in(folder, **settings), resume=resume)) as handle:
        journal, append = handle.record.journal, handle.record.journal.append

        def append_or_crash(events):
            append(events)
            if crash_after is not None and journal._lines >= crash_after:
                raise Crash

        journal.append = append_or_crash
        recorder = handle.make_recorder(handle.record, partial(listener, handle.record))
        write = recorder.write

        def write_and_tell(*events):
            write(*events)
            if crash_after is not None:
                recorder.flush()  # or a bucket's journal would pass that count in one batch
            after_write(recorder)

        recorder.write = write_and_tell
        controller = Controller(Search(recorder, JobSettings(Path.cwd()), warn, retry_failed))
        backend = SimulatedBackend(
            curve if by_job else lambda job, epoch: curve(job.trial.params, epoch), slots, resumable, True
        )
        try:
            controller.search.algorithms.load_plugins()
            handle.commit()
            controller.search.open(time.time(), handle.requests)
            backend.run_all(controller)
            controller.close()
            recorder.write_summary(handle.record.summary())
        except Crash:
            pass
    return Record.as_it_stands(handle.record.folder.path)


def saved_by(checkpoint):
    """The trial and the epoch of a simulated checkpoint, as in "3/2"."""
    with zipfile.ZipFile(checkpoint) as file:
        return file.comment.decode()


def outcomes(record):
    return [(trial.params, trial.status, trial.score, len(trial.epochs)) for trial in record.state.trials]


def write_project(folder, code, params=None, **settings):
    """A user's train.py and space.yaml. Returns the space's path."""
    folder.mkdir(parents=True, exist_ok=True)
    imports = "import os, signal, sys, time\nfrom pathlib import Path\nimport torch\nfrom torch import nn\n"
    (folder / "train.py").write_text(imports + textwrap.dedent(code))
    space = {"trainable": "train.py", **SETTINGS, "params": params or ONE_RANGE, **settings}
    (folder / "space.yaml").write_text(yaml.safe_dump(space, sort_keys=False))
    return folder / "space.yaml"


class Command:
    """`python -m tune.NAME WORDS`, with a Ray of its own. A mark in the environment tells its processes."""

    def __init__(self, name, *words, cwd, env=(), python=sys.executable, prefix=(), program=None):
        self.cwd, self._mark = Path(cwd), uuid.uuid4().hex
        self._log = self.cwd / f"output-{self._mark}.txt"
        # Ray's processes overwrite their environment with their title, unless told not to.
        env = os.environ | {"RAY_ADDRESS": "local", MARK: self._mark, "SPT_NOENV": "1"} | dict(env)
        start = [program, name] if program else [python, "-m", f"tune.{name}"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *start, *map(str, words)],
                cwd=cwd, env=env, stdout=log, stderr=log, stdin=subprocess.DEVNULL, start_new_session=True,
            )  # fmt: skip

    @property
    def output(self):
        return self._log.read_text()

    def finish(self, code=0, timeout=600):
        try:
            assert self.process.wait(timeout) == code, self.output
        finally:
            self.process.kill()
        return self

    def processes(self):
        found = psutil.process_iter(["environ", "status", "cmdline"])
        marked = [p for p in found if (p.info["environ"] or {}).get(MARK) == self._mark]
        return [p for p in marked if p.info["status"] != psutil.STATUS_ZOMBIE]

    def listeners(self):
        """The names of its processes that wait for connections, by address."""
        found = {}
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                for one in process.net_connections():
                    if not one.raddr:
                        found.setdefault(one.laddr.ip.removeprefix("::ffff:"), set()).add(process.name())
        return found

    def wait_until(self, condition, timeout=400):
        def met():
            assert self.process.poll() is None, self.output
            return condition()

        return wait_for(met, timeout)


_WITHOUT_RAY = """
import sys
from tune.backends.local import LocalBackend
from tune.cli.arguments import run_command
from tune.driver.run import run_sweep
from tune.driver.setup import Request, open_sweep
from tune.reporting.view import View

def sweep(args):
    with open_sweep(Request("sweep", args.text("space"), resume="last")) as handle:
        return run_sweep(handle, LocalBackend("cpu"), View(), owns_process=True)

run_command(sweep, "", ends_children=True)
# in a preloaded Python"""


def sweep_without_ray(cwd):
    """A process that starts or resumes the sweep of space.yaml, for a test that interrupts it."""
    return Command("-c", _WITHOUT_RAY, "space=space.yaml", cwd=cwd, program=sys.executable)


def wait_for(condition, timeout=120):
    deadline, before = time.monotonic() + timeout, time.thread_time()
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(min(max(0.05, 30 * (time.thread_time() - before)), 0.25))  # asking must not take the CPU
        before = time.thread_time()
    return value


def newest(folder):
    return max(Path(folder).glob("sweeps/*/*/sweep.json"), default=Path(folder, "none", "yet")).parent


def summary(folder):
    return json.loads((newest(folder) / "summary.json").read_text())


def journal(folder, kind, record=""):
    """The events of one kind, read without the product's code. `record` may be "reruns"."""
    path = newest(folder) / record / "journal.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def write_wheel(folder, name, code):
    """A package of one module, which pip installs with no network."""
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(
            f"{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        )
        wheel.writestr(
            f"{name}-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{name}-1.0.dist-info/RECORD", "")
