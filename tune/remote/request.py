"""The request that a job sends to the head, the head's record of it, and the commands shown to the user."""

import shlex
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tune.storage.header import Git
from tune.storage.layout import head_folder
from tune.system.invocation import as_typed

# In the job's working folder, beside the user's code.
REQUEST_FILE = ".order.json"


class JobRequest(BaseModel):
    """Everything that the head needs, besides the code, to run one sweep as a Ray job."""

    job: str
    # The cluster file and the folder's name, as on the user's machine.
    cluster: str
    project: str
    files: list[str]
    # Resolved on the user's machine, with the trainable's path relative to the project.
    space: dict[str, Any] | None
    # The command's key=value overrides, if there is no `space` that already has them.
    words: list[str]
    resume: str | None
    retry_failed: bool
    verbosity: int | None
    command: str
    git: Git | None


def job_file(job: str) -> Path:
    """The file that holds the path of a job's sweep folder.

    Unlike Ray's list of jobs, it outlives `ray down`.
    """
    return head_folder("jobs") / job


def commands(cluster: str, job: str, *actions: str) -> list[str]:
    return [labelled(action, "tune.remote", f"cluster={cluster}", f"{action}={job}") for action in actions]


def labelled(action: str, module: str, *arguments: str) -> str:
    return f"{action.capitalize():<11} {as_typed(f'python -m {module}')} {shlex.join(arguments)}"
