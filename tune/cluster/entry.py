"""The job's program on the head. It lays the code in the project's folder there, and runs the sweep in it."""

import json
import math
import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tune.cli.arguments import Args, run_command
from tune.cluster.request import ORDER_FILE, JobRequest, commands, job_note, labelled
from tune.driver.run import run_sweep
from tune.driver.setup import Request, SweepHandle, open_sweep
from tune.executors.ray.executor import RayExecutor
from tune.packaging.snapshot import Snapshot
from tune.reporting import formatting, terminal
from tune.reporting.view import View
from tune.storage.header import write_header
from tune.storage.layout import head_folder
from tune.storage.locks import holding
from tune.storage.record import Record
from tune.system.files import replace_text, replacing
from tune.system.import_path import make_importable

_PLACE = re.compile(r"(Checkpoint|Report|Browse|then open|Resume)  ")


class _ViewFromAfar(View):
    """Paths and addresses of the head mean nothing on the user's machine, so it gives commands."""

    def __init__(self, order: JobRequest) -> None:
        super().__init__(order.verbosity)
        self._order = order

    def show_ending(self, record: Record, mlflow_uri: str | None, *more: Any, **named: Any) -> None:
        order, ending = self._order, terminal.ending(record, mlflow_uri, *more, **named)
        places = {place[1] for line in ending if (place := _PLACE.match(line))}
        actions = ["fetch", "browse"] if "Browse" in places else ["fetch"]
        outcome = [line for line in ending if not _PLACE.match(line)]
        self.say(["", *outcome, *commands(order.cluster, order.job, *actions)])
        if "Resume" in places:
            folder = formatting.path(record.folder.path)
            self.say([labelled("resume", "tune.sweep", f"cluster={order.cluster}", f"resume={folder}")])


def run_order(_: Args) -> int:
    sent = Path.cwd()
    order = JobRequest.model_validate_json((sent / ORDER_FILE).read_bytes())
    project = head_folder("projects") / order.project
    project.mkdir(parents=True, exist_ok=True)
    os.chdir(project)
    with ExitStack() as held:
        # Another job of this project may bring other code, but not before this one has taken its own.
        with holding(project / ".code.lock", patience=math.inf):
            _lay_down(order.files, sent, project)
            make_importable(project)
            request = Request("sweep", order.space, order.words, resume=order.resume)
            handle = held.enter_context(open_sweep(request))
            code = Snapshot.of(project)
        _note(order, handle)
        view = _ViewFromAfar(order)
        return run_sweep(handle, RayExecutor(code), view, retry_failed=order.retry_failed, owns_process=True)


def _lay_down(files: list[str], sent: Path, project: Path) -> None:
    """Removes only files that an earlier job brought. Results, and data that was put here, stay."""
    manifest = project / ".code.json"
    for name in set(json.loads(manifest.read_bytes()) if manifest.exists() else []) - set(files):
        (project / name).unlink(missing_ok=True)
    replace_text(manifest, json.dumps(files))
    for name in files:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        with (sent / name).open("rb") as source, replacing(project / name) as target:
            shutil.copyfileobj(source, target)
        shutil.copymode(sent / name, project / name)


def _note(order: JobRequest, handle: SweepHandle) -> None:
    record = handle.record
    # What reproduces this launch is the user's command and commit, and not this program's.
    handle.launch.command, handle.launch.git = order.command, order.git
    if not handle.resumed:
        record.header.launches[-1] = handle.launch
        write_header(record.folder, record.header)
    job_note(order.job).parent.mkdir(exist_ok=True)
    replace_text(job_note(order.job), str(record.folder.path))


if __name__ == "__main__":
    run_command(run_order, __doc__, ends_children=True)
