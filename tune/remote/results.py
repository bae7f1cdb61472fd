"""Reaches a job's sweep from the user's machine: copies its folder, browses it, or steers it."""

import contextlib
import re
import shlex
import shutil
import subprocess
import tempfile
import webbrowser
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO
from urllib.parse import urlsplit

from tune.cluster.node import PYTHON_FILE
from tune.errors import InputError, SweepError
from tune.remote.head import Head
from tune.remote.jobs import jobs_on
from tune.remote.request import job_file, labelled
from tune.reporting import formatting, terminal
from tune.reporting.view import View
from tune.storage.layout import SweepFolder
from tune.storage.record import Record

# It follows the archive, since tar takes one that ends between two files for complete.
_WHOLE = b"whole"


def fetch(head: Head, job: str, view: View) -> None:
    """Copies the sweep's folder to where it would be had the sweep run here."""
    source = _folder_of(head, job)
    target = SweepFolder(Path("sweeps", *source.parts[-2:]).absolute())
    target.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.path.parent.parent, prefix=".") as scratch:
        copy = SweepFolder(Path(scratch, "deep", "copy"))  # where resume=last does not look
        copy.path.mkdir(parents=True)
        scratch_folders = copy.project, copy.resume_check, SweepFolder(copy.reruns).resume_check
        left_out = [f"--exclude=./{path.relative_to(copy.path)}" for path in scratch_folders]
        pack = shlex.join(["tar", "-C", str(source), *left_out, "-cf", "-", "."])
        # tar exits with 1 if a file has changed meanwhile, as those of a running sweep do.
        with head.running(f"{pack}; test $? -le 1 && printf {_WHOLE.decode()}") as stream:
            error = _unpack(stream, copy.path)
        if error or not copy.journal.exists():
            raise SweepError(f"{head.login}:{source} could not be copied: {error or 'it has no journal'}")
        if target.journal.exists() and not copy.journal.read_bytes().startswith(_whole_lines(target.journal)):
            raise InputError(f"{target.path} has trials that the cluster's copy lacks. Move it away first.")
        # What the user has added beside the sweep's own files stays.
        target.summary.unlink(missing_ok=True)
        for replaced in (target.trials, target.reruns):
            shutil.rmtree(replaced, ignore_errors=True)
        shutil.copytree(copy.path, target.path, symlinks=True, copy_function=shutil.move, dirs_exist_ok=True)
    view.say(terminal.ending(Record.as_it_stands(target.path), None))
    view.say([labelled("report", "tune.report", f"sweep={formatting.path(target.path)}", "mlflow=false")])


def browse(head: Head, job: str, view: View) -> None:
    """Runs `tune.ui` on the head, and holds a tunnel to it open until Ctrl-C."""
    words = shlex.join(["-P", "-m", "tune.ui", "port=0", f"sweep={_folder_of(head, job)}"])
    # The input closes when this process ends, in whatever way.
    python = f"$(cat {PYTHON_FILE})"
    script = f'exec 3<&0; (cat <&3 >/dev/null; kill $$) >/dev/null 2>&1 & exec "{python}" {words} 2>&1'
    with head.running(script) as output, contextlib.suppress(KeyboardInterrupt):
        said = []
        while (line := output.readline().decode(errors="replace")) and not line.startswith("http://"):
            said.append(line)
        if not line:
            fix = f"To bring it up to date: ray up {head.cluster}"
            raise SweepError(f"tune.ui did not start on {head.login}: {''.join(said).strip()}\n  {fix}")
        address = urlsplit(line.strip())
        with head.tunnel(address.port or 0) as (url, tunnel):
            url += f"{address.path}?{address.query}"
            view.say(["The sweep is here until Ctrl-C:"])
            print(url, flush=True)  # the view would hide its token
            if view.is_terminal:
                webbrowser.open(url)
            tunnel.read()
            raise SweepError(f"The connection to {head.login} broke.")


def steer_on_head(cluster: str, job: str, words: Sequence[str], view: View) -> int:
    head = Head(cluster)
    folder = _folder_of(head, job)
    with jobs_on(head, view) as jobs:
        return jobs.run("tune.steer", [f"sweep={folder}", *words])


def _unpack(archive: IO[bytes], folder: Path) -> str | None:
    """Returns what went wrong. Before Python 3.11.4, `tarfile` cannot keep an archive inside its folder."""
    words = ["tar", "-C", str(folder), "--no-same-owner", "-xf", "-"]
    end = b""
    with subprocess.Popen(words, stdin=subprocess.PIPE) as tar:
        assert tar.stdin is not None
        with contextlib.suppress(BrokenPipeError), tar.stdin:
            while block := archive.read(2**20):
                end = (end + block)[-len(_WHOLE) :]
                tar.stdin.write(block)
    if tar.returncode:
        return f"tar exited with {tar.returncode}"
    return None if (end + archive.read()).endswith(_WHOLE) else "only a part of it arrived"


def _folder_of(head: Head, job: str) -> PurePosixPath:
    # A login starts in the home folder.
    jobs = job_file("any").parent.relative_to(Path.home())
    with head.running(f"ls -tr {jobs} 2>/dev/null") as stream:
        known = [name for name in stream.read().decode().split() if re.fullmatch(r"\w+", name)]
    if not known or job not in ("last", *known):
        raise InputError(
            f"The head has no results of job {job}. Its latest: {', '.join(known[-9:]) or 'none'}"
        )
    return PurePosixPath(_read(head, jobs / (known[-1] if job == "last" else job)))


def _read(head: Head, path: Path) -> str:
    with head.running(f"cat {shlex.quote(str(path))} 2>/dev/null") as stream:
        return stream.read().decode()


def _whole_lines(journal: Path) -> bytes:
    return journal.read_bytes().rpartition(b"\n")[0]
