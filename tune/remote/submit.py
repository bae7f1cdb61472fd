"""`tune.sweep cluster=FILE`: checks the sweep here, and sends it to the cluster with the code."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from tune.config import SweepConfig
from tune.config.command import files_of
from tune.config.settings import folder_name
from tune.driver.setup import Request
from tune.errors import InputError
from tune.packaging.snapshot import Snapshot
from tune.remote.head import Head
from tune.remote.jobs import jobs_on
from tune.remote.request import REQUEST_FILE, JobRequest, commands, labelled
from tune.reporting.view import View
from tune.storage.bucket.paths import local_path, uri_of
from tune.storage.provenance import describe_command, describe_git
from tune.system.redaction import redact_uri


def send_sweep(cluster: str, request: Request, retry_failed: bool, view: View) -> int:
    config = None if request.source is None else request.load(request.source)
    if config is None and request.resume is None:
        raise InputError("space= is missing.\n  Write, for example: space=lr.yaml")
    if request.resume:
        local_path(request.resume)  # refuses a URI with credentials
    code = Snapshot.of(Path.cwd())
    job_request = JobRequest(
        job=secrets.token_hex(3),
        cluster=cluster,
        project=folder_name(code.root.name),
        files=list(code.files),
        space=None if config is None else _portable(config, code),
        words=[] if config else list(request.words),
        resume=None if request.resume is None else str(request.resume),
        retry_failed=retry_failed,
        verbosity=view.verbosity,
        command=describe_command(),
        git=describe_git(code.root),
    )
    uris = [*job_request.words, (config and config.mlflow and config.mlflow.uri) or ""]
    if any(redact_uri(uri) != uri for uri in uris):
        raise InputError(
            "A password would be stored with the job, so it is not sent.\n"
            "  For MLflow, set MLFLOW_TRACKING_URI on the head before Ray starts there."
        )
    head = Head(cluster)
    view.note(f"Submitting to {cluster}, whose head is {head.login}.\n{code.describe()}")
    if head.is_cloud and config and uri_of(local_path(config.output)) is None:
        view.warn("ray down will delete the head's disk. Fetch the results first, or write output=s3://...")
    with jobs_on(head, view) as jobs, tempfile.TemporaryDirectory(prefix="tune-") as scratch:
        archive = Path(scratch, "code.zip")
        archive.write_bytes(code.archive)
        with ZipFile(archive, "a") as packed:
            packed.writestr(REQUEST_FILE, job_request.model_dump_json())
        jobs.submit(job_request.job, archive)
        started = f"Job {job_request.job} runs until it is done or stopped. Ctrl-C only detaches from it."
        steer = labelled("steer", "tune.steer", f"cluster={cluster}", f"sweep={job_request.job}")
        ways = commands(cluster, job_request.job, "attach", "stop", "browse")
        view.note("\n".join([started, *ways, steer, ""]))
        return jobs.follow(job_request.job)


def _portable(config: SweepConfig, code: Snapshot) -> dict[str, Any]:
    local_path(config.output)
    trainable = code.locate(config.trainable, Path())
    if trainable is None:
        raise _not_sent("trainable", config.trainable)
    data = config.to_data()
    for name in files_of(config.command or [], code.root):
        sent = code.locate(os.path.normpath(code.root / name), Path())
        if sent is None and not Path(name).is_absolute():
            raise _not_sent("command", name)
        if sent and Path(name).is_absolute():
            data["command"] = [f"./{sent}" if word == name else word for word in data["command"]]
    if name := config.config_file or "":
        data["config_file"] = code.locate(os.path.normpath(code.root / name), Path()) or name
        if data["config_file"] not in code.files and not Path(name).is_absolute():
            raise _not_sent("config_file", name)
    for entry in (data["sampler"], data.get("scheduler"), *data.get("callbacks", ())):
        if entry:  # a plug-in's file travels with the code too
            entry["type"] = code.locate(entry["type"], Path()) or entry["type"]
    return data | {"trainable": trainable}


def _not_sent(key: str, file: str) -> InputError:
    return InputError(
        f"{key}: {file} would not reach the cluster.\n"
        "  Run from a folder that holds it, and see that no .gitignore lists it."
    )
