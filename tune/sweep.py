"""Runs a sweep, or carries one on.

  python -m tune.sweep space=lr.yaml
  python -m tune.sweep space=lr.yaml trials=50 resources.workers=2 'params.lr={loguniform: [1e-4, 1]}'
  python -m tune.sweep resume=last trials=40

space=FILE         a path, a name in ./search_spaces/, or the name of a shipped space
resume=last        carry on the newest sweep, or start one if there is none; or resume=FOLDER
cluster=FILE       run it on the cluster that `ray up FILE` started, with the code in this folder
retry_failed=true  with resume: run the failed trials' parameters again
verbosity=1        0 prints only warnings and the result; 2 adds each epoch and Ray's own messages
KEY=VALUE          sets any key of the space file, by its dotted path

Inside a Slurm job it runs on the job's nodes, and with resume=last it requeues the job at its time limit.

Exit code: 0 there is a winner; 1 there is none; 2 bad input; 129, 130 or 143 interrupted.
"""

from tune.cli.arguments import Args, run_command
from tune.cluster.slurm.job import leave_to_first_task, move_to_job
from tune.system.process import collect_rarely


def sweep(args: Args) -> int:
    from tune.backends.ray.backend import RayBackend
    from tune.driver.run import run_sweep
    from tune.driver.setup import Request, open_sweep
    from tune.reporting.view import View

    source, resume = args.text("space"), args.text("resume")
    retry_failed, view = args.flag("retry_failed"), View(args.count("verbosity"))
    cluster = args.text("cluster")
    request = Request("sweep", source, args.rest(), resume=resume)
    leave_to_first_task()
    if cluster is not None:
        from tune.remote.submit import send_sweep

        return send_sweep(cluster, request, retry_failed, view)
    move_to_job()
    with open_sweep(request) as handle:
        return run_sweep(handle, RayBackend(), view, retry_failed=retry_failed, owns_process=True)


if __name__ == "__main__":
    collect_rarely()
    run_command(sweep, __doc__, ends_children=True)
