"""What the head is asked to run, what it notes of it, and the commands that the user is shown."""

import shlex
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tune.storage.header import Git
from tune.storage.layout import head_folder
from tune.system.invocation import as_typed

# In the job's working folder, beside the user's code.
ORDER_FILE = ".order.json"


class JobRequest(BaseModel):
    job: str
    # The cluster file and the folder's name, as on the user's machine.
    cluster: str
    project: str
    files: list[str]
    # Resolved on the user's machine, with the trainable's path relative to the project.
    space: dict[str, Any] | None
    words: list[str]
    resume: str | None
    retry_failed: bool
    verbosity: int | None
    command: str
    git: Git | None


def job_note(job: str) -> Path:
    """Holds the path of the job's sweep folder. Unlike Ray's list of jobs, it outlives `ray down`."""
    return head_folder("jobs") / job


def commands(cluster: str, job: str, *actions: str) -> list[str]:
    return [labelled(action, "tune.remote", f"cluster={cluster}", f"{action}={job}") for action in actions]


def labelled(action: str, module: str, *words: str) -> str:
    return f"{action.capitalize():<11} {as_typed(f'python -m {module}')} {shlex.join(words)}"
