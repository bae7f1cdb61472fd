"""The sweeps that run on a cluster as Ray jobs: starting, watching and stopping them."""

import contextlib
import logging
import re
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tune.cluster.node import DASHBOARD_PORT
from tune.errors import InputError, SweepError
from tune.remote.head import Head
from tune.remote.request import commands
from tune.reporting.view import View
from tune.system.environment import environment
from tune.system.invocation import job_command

_MARK = {"made_by": "warmsweep"}
_RAYS_OWN_LINE = re.compile(r"Running entrypoint for job |.*\tINFO job_manager\.py")
# Ray would kill a job 3 seconds after asking it to stop, with the summary and MLflow unfinished.
_JOB_SETTINGS = {"RAY_JOB_STOP_WAIT_TIME_S": "120"}


class Jobs:
    """Submits, lists, follows and stops this package's Ray jobs on one cluster."""

    def __init__(self, client: Any, head: Head, view: View) -> None:
        self._client, self._head, self._view = client, head, view

    def submit(self, job: str, archive: Path) -> None:
        self._client.submit_job(
            entrypoint=job_command("tune.remote.entry", Path.cwd()),
            submission_id=job,
            runtime_env={"working_dir": str(archive), "env_vars": _JOB_SETTINGS},
            metadata=_MARK,
        )

    def run(self, module: str, words: Sequence[str]) -> int:
        """Runs a short command in the head's environment. It shows the output, and returns the exit code."""
        command = f"{job_command(module, project=None)} {shlex.join(words)}"
        return self._follow(self._client.submit_job(entrypoint=command), shown=0)

    def statuses(self) -> dict[str, str]:
        """Oldest first."""
        ours = [job for job in self._client.list_jobs() if _MARK.items() <= (job.metadata or {}).items()]
        ours.sort(key=lambda job: job.start_time)
        return {job.submission_id: job.status.value.lower() for job in ours}

    def find(self, job: str) -> str:
        known = list(self.statuses())
        if not known or job not in ("last", *known):
            raise InputError(
                f"The cluster has no job {job}. Since it started, it has had: {', '.join(known) or 'none'}"
            )
        return known[-1] if job == "last" else job

    def follow(self, job: str) -> int:
        """Shows the sweep's lines from the first one on, and returns its exit code."""
        try:
            return self._follow(job, shown=0)
        except (KeyboardInterrupt, OSError) as error:
            why = "Detached" if isinstance(error, KeyboardInterrupt) else "The connection broke"
            again = commands(self._head.cluster, job, "attach", "stop")
            self._view.say(["", f"{why}. The sweep goes on without this machine.", *again])
            return 130 if isinstance(error, KeyboardInterrupt) else 1

    def stop(self, job: str) -> None:
        shown = len(self._lines(job))
        if self._client.stop_job(job):
            self._view.say([f"Stopping {job}."])
            self._follow(job, shown)
        else:
            self._view.say([f"{job} has ended already.", *commands(self._head.cluster, job, "attach")])

    def _follow(self, job: str, shown: int) -> int:
        while True:
            # The status first, so that the lines of a job that has ended are all there.
            info, lines = self._client.get_job_info(job), self._lines(job)
            if lines[shown:]:
                self._view.say(lines[shown:])
                shown = len(lines)
            if info.status.is_terminal():
                break
            time.sleep(1)
        if info.status.value == "STOPPED":
            return 143
        if info.driver_exit_code is None or info.driver_exit_code < 0:
            cause = (info.message or "no reason given").partition(", last available logs")[0]
            raise SweepError(
                f"The job {job} was lost: {cause}\n  To carry on, add resume=last to your command."
            )
        return int(info.driver_exit_code)

    def _lines(self, job: str) -> list[str]:
        whole = self._client.get_job_logs(job).split("\n")[:-1]
        return [line for line in whole if not _RAYS_OWN_LINE.match(line)]


@contextlib.contextmanager
def jobs_on(head: Head, view: View) -> Iterator[Jobs]:
    settings = {
        # Either of these would win over the tunnel's address.
        "RAY_ADDRESS": None,
        "RAY_API_SERVER_ADDRESS": None,
        "RAY_AUTH_MODE": "token" if head.wants_token else "disabled",
        "no_proxy": "127.0.0.1",
    }
    with head.tunnel(DASHBOARD_PORT) as (url, _), environment(settings):
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient

        logging.disable(logging.INFO)
        try:
            yield Jobs(JobSubmissionClient(url), head, view)
        except AuthenticationError:
            raise SweepError(
                "The cluster does not accept this machine's token. "
                "Copy ~/.ray/auth_token from the machine that ran ray up."
            ) from None
        except OSError:
            raise SweepError(
                f"Ray does not answer on {head.login}. Start it with: ray up {head.cluster}"
            ) from None
        except RuntimeError as error:
            if not str(error).startswith("Request failed"):  # Ray's client has no class for these
                raise
            raise SweepError(f"Ray on {head.login}: {str(error).strip().splitlines()[-1]}") from None
