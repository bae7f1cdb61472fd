"""Shows the state of a sweep, or changes its course while it runs.

  python -m tune.steer sweep=last
  python -m tune.steer sweep=last stop=7 'add={lr: 0.1}' trials=50

sweep=FOLDER     the sweep's folder, URI or short name, or last; with cluster=, its job or last
stop=7           stop that trial, or several: stop=7,9. What it has reached still counts
'add={lr: 0.1}'  run these parameters next, with defaults for the rest. It uses none of trials
trials=50        change the budget; so do limits.time, limits.target and limits.trial_time
finish=true      end the sweep with the best so far
cluster=FILE     the sweep was sent to this cluster
json=true        print the state as one JSON object, also after a request
output=ROOT      where sweep=last looks, if not in ./sweeps

A request to a sweep that is not running takes effect when that is resumed.
"""

from tune.cli.arguments import Args, run_command
from tune.errors import InputError

_BUDGET = ("trials", "limits.time", "limits.target", "limits.trial_time")


def steer(args: Args) -> int:
    from tune.cli.sweep_word import sweep_folder
    from tune.driver import steering
    from tune.reporting import formatting, progress
    from tune.reporting import steering as texts
    from tune.reporting.view import View
    from tune.storage.record import Record
    from tune.system.redaction import redact_data

    view, cluster = View(), args.text("cluster")
    if cluster is not None:
        from tune.remote.results import steer_on_head

        return steer_on_head(cluster, args.required("sweep", "last"), args.rest(), view)
    folder = sweep_folder(args.required("sweep", "last"), args.text("output"))
    stops, added, finish = args.all("stop"), args.all("add"), args.flag("finish")
    budget = [f"{key}={value}" for key in _BUDGET if (value := args.text(key))]
    as_json = args.flag("json")
    args.refuse_rest()
    record = Record.as_it_stands(folder)
    waiting = steering.preview(record)
    requests, recorded = [], True
    if stops or added or budget or finish:
        if record.header.kind != "sweep":
            raise InputError(f"{folder} is a run of tune.train, which cannot be steered. Ctrl-C stops it.")
        requests = steering.requests_for(record, stops, added, budget, finish)
        recorded = steering.deliver(record, requests)
        record = Record.as_it_stands(folder)
        waiting = steering.preview(record)
    if as_json:
        asked = [{"key": request.key, "value": redact_data(request.value)} for request in waiting]
        print(formatting.strict_json(progress.as_data(record) | {"waiting_requests": asked}))
    elif requests:
        view.say([*map(texts.request, requests), *texts.outcome(record, recorded)])
    else:
        view.show_state(record, texts.state(record, waiting))
    return 0


if __name__ == "__main__":
    run_command(steer, __doc__)
