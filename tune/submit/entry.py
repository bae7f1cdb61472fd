"""The job's program on the head. It lays the code in the project's folder there, and runs the sweep in it."""

import json
import math
import os
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tune.command import Words, run_command
from tune.driver.conduct import conduct
from tune.driver.on_ray import RayEngine
from tune.driver.opening import Opened, Request, open_sweep
from tune.files import replace_text, replacing
from tune.layout import head_folder
from tune.record.header import write_header
from tune.record.locks import holding
from tune.record.record import Record
from tune.shipping.snapshot import Snapshot
from tune.submit.order import ORDER_FILE, Order, commands, job_note, labelled
from tune.terminal import lines, words
from tune.terminal.view import View

_PLACE = re.compile(r"(Checkpoint|Report|Browse|then open|Resume)  ")


class _ViewFromAfar(View):
    """Paths and addresses of the head mean nothing on the user's machine, so it gives commands."""

    def __init__(self, order: Order) -> None:
        super().__init__(order.verbosity)
        self._order = order

    def show_ending(self, record: Record, mlflow_uri: str | None, *more: Any, **named: Any) -> None:
        order, ending = self._order, lines.ending(record, mlflow_uri, *more, **named)
        places = {place[1] for line in ending if (place := _PLACE.match(line))}
        actions = ["fetch", "browse"] if "Browse" in places else ["fetch"]
        outcome = [line for line in ending if not _PLACE.match(line)]
        self.say(["", *outcome, *commands(order.cluster, order.job, *actions)])
        if "Resume" in places:
            folder = words.path(record.folder.path)
            self.say([labelled("resume", "tune.sweep", f"cluster={order.cluster}", f"resume={folder}")])


def run_order(_: Words) -> int:
    sent = Path.cwd()
    order = Order.model_validate_json((sent / ORDER_FILE).read_bytes())
    project = head_folder("projects") / order.project
    project.mkdir(parents=True, exist_ok=True)
    os.chdir(project)
    sys.path.insert(0, str(project))
    with ExitStack() as held:
        # Another job of this project may bring other code, but not before this one has taken its own.
        with holding(project / ".code.lock", patience=math.inf):
            _lay_down(order.files, sent, project)
            request = Request("sweep", order.space, order.words, resume=order.resume)
            opened = held.enter_context(open_sweep(request))
            code = Snapshot.of(project)
        _note(order, opened)
        view = _ViewFromAfar(order)
        return conduct(opened, RayEngine(code), view, retry_failed=order.retry_failed, owns_process=True)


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


def _note(order: Order, opened: Opened) -> None:
    record = opened.record
    # What reproduces this launch is the user's command and commit, and not this program's.
    opened.launch.command, opened.launch.git = order.command, order.git
    if not opened.resumed:
        record.header.launches[-1] = opened.launch
        write_header(record.folder, record.header)
    job_note(order.job).parent.mkdir(exist_ok=True)
    replace_text(job_note(order.job), str(record.folder.path))


if __name__ == "__main__":
    run_command(run_order, __doc__, ends_children=True)
