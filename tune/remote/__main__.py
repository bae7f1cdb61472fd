"""Looks after the sweeps that were sent to a cluster with `tune.sweep cluster=FILE`.

  python -m tune.remote cluster=cluster.yaml              list the jobs
  python -m tune.remote cluster=cluster.yaml attach=last

cluster=FILE  the file that was given to ray up
attach=JOB    show its progress until it ends; Ctrl-C only detaches
stop=JOB      stop it in order, and print the command that resumes it
fetch=JOB     copy its folder, with the winner's checkpoint, into ./sweeps
browse=JOB    open its live report and MLflow's UI, through a tunnel

JOB is the name that was printed at the start, or last.
"""

from tune.cli.arguments import Args, run_command
from tune.errors import InputError


def remote(args: Args) -> int:
    from tune.remote.head import Head
    from tune.remote.jobs import jobs_on
    from tune.remote.results import browse, fetch
    from tune.reporting.view import View

    cluster = args.required("cluster", "cluster.yaml")
    asked = {action: job for action in ("attach", "stop", "fetch", "browse") if (job := args.text(action))}
    args.refuse_rest()
    if len(asked) > 1:
        raise InputError(f"{'= and '.join(asked)}= cannot go together. Keep one.")
    head, view = Head(cluster), View()
    if "fetch" in asked:
        fetch(head, asked["fetch"], view)
    elif "browse" in asked:
        browse(head, asked["browse"], view)
    else:
        with jobs_on(head, view) as jobs:
            if "attach" in asked:
                return jobs.follow(jobs.find(asked["attach"]))
            if "stop" in asked:
                jobs.stop(jobs.find(asked["stop"]))
            else:
                view.say([f"{job}  {status}" for job, status in jobs.statuses().items()] or ["No jobs yet."])
    return 0


if __name__ == "__main__":
    run_command(remote, __doc__)
