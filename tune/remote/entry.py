"""The entry point of a Ray job on the head.

It copies the code into the project's folder there, and runs the sweep in it.
"""

import json
import math
import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tune.backends.ray.backend import RayBackend
from tune.cli.arguments import Args, run_command
from tune.driver.run import run_sweep
from tune.driver.setup import Request, SweepHandle, open_sweep
from tune.packaging.snapshot import Snapshot
from tune.remote.request import REQUEST_FILE, JobRequest, commands, job_file, labelled
from tune.reporting import formatting, terminal
from tune.reporting.view import View
from tune.storage.header import write_header
from tune.storage.layout import head_folder
from tune.storage.locks import holding
from tune.storage.record import Record
from tune.system.files import replace_text, replacing
from tune.system.import_path import make_importable

_LOCATION_LINE = re.compile(r"(Checkpoint|Report|Browse|In MLflow|Resume)  ")


class _JobView(View):
    """Prints commands in place of the head's paths and addresses.

    Those mean nothing on the user's machine.
    """

    def __init__(self, job_request: JobRequest) -> None:
        super().__init__(job_request.verbosity)
        self._job_request = job_request

    def show_plan(
        self, record: Record, resumed: bool, notes: list[str], warnings: list[str], watch: str = ""
    ) -> None:
        job_request = self._job_request
        watch = commands(job_request.cluster, job_request.job, "browse")[0].removeprefix("Browse").strip()
        super().show_plan(record, resumed, notes, warnings, watch)

    def show_ending(self, record: Record, mlflow_uri: str | None, *more: Any, **named: Any) -> None:
        job_request, ending = self._job_request, terminal.ending(record, mlflow_uri, *more, **named)
        labels = {match[1] for line in ending if (match := _LOCATION_LINE.match(line))}
        actions = ["fetch", "browse"] if "Browse" in labels else ["fetch"]
        outcome = [line for line in ending if not _LOCATION_LINE.match(line)]
        self.say(["", *outcome, *commands(job_request.cluster, job_request.job, *actions)])
        if "Resume" in labels:
            folder = formatting.path(record.folder.path)
            self.say([labelled("resume", "tune.sweep", f"cluster={job_request.cluster}", f"resume={folder}")])


def run_job(_: Args) -> int:
    sent = Path.cwd()
    job_request = JobRequest.model_validate_json((sent / REQUEST_FILE).read_bytes())
    project = head_folder("projects") / job_request.project
    project.mkdir(parents=True, exist_ok=True)
    os.chdir(project)
    with ExitStack() as held:
        # Another job of this project may bring other code, but not before this one has taken its own.
        with holding(project / ".code.lock", patience=math.inf):
            _install_code(job_request.files, sent, project)
            make_importable(project)
            request = Request("sweep", job_request.space, job_request.words, resume=job_request.resume)
            handle = held.enter_context(open_sweep(request))
            code = Snapshot.of(project)
        _record_job(job_request, handle)
        view = _JobView(job_request)
        backend = RayBackend(code)
        return run_sweep(handle, backend, view, retry_failed=job_request.retry_failed, owns_process=True)


def _install_code(files: list[str], sent: Path, project: Path) -> None:
    """Copy the job's files into the project's folder.

    It removes only files that an earlier job brought, so results and data stay.
    """
    manifest = project / ".code.json"
    for name in set(json.loads(manifest.read_bytes()) if manifest.exists() else []) - set(files):
        (project / name).unlink(missing_ok=True)
    replace_text(manifest, json.dumps(files))
    for name in files:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        with (sent / name).open("rb") as source, replacing(project / name) as target:
            shutil.copyfileobj(source, target)
        shutil.copymode(sent / name, project / name)


def _record_job(job_request: JobRequest, handle: SweepHandle) -> None:
    record = handle.record
    # What reproduces this launch is the user's command and commit, and not this program's.
    handle.launch.command, handle.launch.git = job_request.command, job_request.git
    if not handle.resumed:
        record.header.launches[-1] = handle.launch
        write_header(record.folder, record.header)
    job_file(job_request.job).parent.mkdir(exist_ok=True)
    replace_text(job_file(job_request.job), str(record.folder.path))


if __name__ == "__main__":
    run_command(run_job, __doc__, ends_children=True)
