"""Reaches a job's sweep from the user's machine: copies its folder, opens it in MLflow, or steers it."""

import contextlib
import json
import re
import shlex
import shutil
import tarfile
import tempfile
import urllib.request
import webbrowser
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from tune.cluster.node import MLFLOW_PORT
from tune.errors import InputError, SweepError
from tune.remote.head import Head
from tune.remote.jobs import jobs_on
from tune.remote.request import job_file, labelled
from tune.reporting import formatting, terminal
from tune.reporting.view import View
from tune.storage.layout import SweepFolder
from tune.storage.record import Record
from tune.tracking import leaderboard


def fetch(head: Head, job: str, view: View) -> None:
    """Copies the sweep's folder to where it would be had the sweep run here."""
    source = _folder_of(head, job)
    target = SweepFolder(Path("sweeps", *source.parts[-2:]).absolute())
    target.path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.path.parent.parent, prefix=".") as scratch:
        copy = SweepFolder(Path(scratch, "deep", "copy"))  # where resume=last does not look
        with head.running(f"tar -C {shlex.quote(str(source))} -cf - .") as stream:
            try:
                with tarfile.open(fileobj=stream, mode="r|") as archive:
                    archive.extractall(copy.path, filter="data")
            except tarfile.TarError as error:
                raise SweepError(f"{head.login}:{source} could not be copied: {error}") from None
        if target.journal.exists() and not copy.journal.read_bytes().startswith(_whole_lines(target.journal)):
            raise InputError(f"{target.path} has trials that the cluster's copy lacks. Move it away first.")
        # What the user has added beside the sweep's own files stays.
        target.summary.unlink(missing_ok=True)
        shutil.rmtree(target.trials, ignore_errors=True)
        shutil.copytree(copy.path, target.path, copy_function=shutil.move, dirs_exist_ok=True)
    view.say(terminal.ending(Record.as_it_stands(target.path), None))
    view.say([labelled("report", "tune.report", f"sweep={formatting.path(target.path)}", "mlflow=false")])


def browse(head: Head, job: str, view: View) -> None:
    """Holds a tunnel to the head's MLflow open until Ctrl-C."""
    uri, page = f"http://127.0.0.1:{MLFLOW_PORT}", ""
    with contextlib.suppress(InputError, ValueError, KeyError):  # then the front page will do
        folder = SweepFolder(Path(_folder_of(head, job)))
        header = json.loads(_read(head, folder.header))
        uri = header["launches"][-1]["mlflow_uri"] or uri
        runs = json.loads(_read(head, folder.mlflow_runs))
        page = "/" + leaderboard.page(header["id"], runs["experiment_id"])
    server = urlsplit(uri)
    if server.scheme != "http" or server.hostname not in ("127.0.0.1", "localhost"):
        view.say([f"This sweep is not in the head's MLflow server, but in {uri}"])
        return
    with head.tunnel(server.port or 80) as (url, tunnel), contextlib.suppress(KeyboardInterrupt):
        if not _is_healthy(url):
            raise SweepError(f"MLflow does not answer on {head.login}. Start it with: ray up {head.cluster}")
        view.say([f"MLflow is at {url}{page} until you press Ctrl-C.", *[leaderboard.ADVICE] * bool(page)])
        if view.is_terminal:
            webbrowser.open(url + page)
        tunnel.read()
        raise SweepError(f"The connection to {head.login} broke.")


def steer_on_head(cluster: str, job: str, words: Sequence[str], view: View) -> int:
    head = Head(cluster)
    folder = _folder_of(head, job)
    with jobs_on(head, view) as jobs:
        return jobs.run("tune.steer", [f"sweep={folder}", *words])


def _is_healthy(url: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), direct.open(f"{url}/health", timeout=60):
        return True
    return False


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
