"""Compares a sweep that suffered faults with MLflow, its trainable's own log, and a sweep that had none."""

from collections import Counter

import torch

from tests.sweeps import journal, newest, summary

RECORDS = ("", "reruns")


def events(folder, kind):
    """Those of the search, and then those of its reruns. Each has its record's name as `in`."""
    return [event | {"in": record} for record in RECORDS for event in journal(folder, kind, record)]


def features(folder):
    """How often each thing has happened that the sweep is there to cover."""
    statuses = Counter(trial["status"] for trial in summary(folder)["trials"])
    origins = Counter(event["origin"] for event in events(folder, "proposed"))
    return {
        **{status: statuses[status] for status in ("completed", "stopped", "rejected", "infeasible")},
        **{origin: origins[origin] for origin in ("sampled", "learnt", "added", "confirm", "audit", "test")},
        "stopped by request": sum(event["key"] == "stop" for event in journal(folder, "steered")),
    }


def costs(folder, client, seen, requests):
    """`seen` has the epochs that were ever in the journal, and `requests` the keys that were steered."""
    result, epochs = summary(folder), events(folder, "trained")
    recorded = Counter(map(_key, epochs))
    shown = Counter(
        ("", trial["number"], repeat, point.step)
        for trial in result["trials"]
        for repeat, name in enumerate(["steps", "repeat_1/steps"])
        for point in client.get_metric_history(trial["mlflow_run_id"], name)
    )
    lost = {_key(event) for event in seen if event not in epochs}
    lost |= {key for key in recorded if not key[0]} - shown.keys()
    lost |= set(map(_key, _trained_again(folder, epochs)))
    steered = Counter(event["key"] for event in journal(folder, "steered"))
    runs = client.search_runs(["1"], max_results=50_000)
    return {
        "epochs": len(recorded),
        "epochs lost": len(lost),
        "epochs doubled": sum(count - 1 for count in [*recorded.values(), *shown.values()]),
        "requests lost": (Counter(requests) - steered).total(),
        "requests doubled": (steered - Counter(requests)).total(),
        "runs doubled": len(runs) - len(result["trials"]) - 1,
        "runs not finished": sum(run.info.status != "FINISHED" for run in runs),
    }


def differences(folder, other):
    ours, theirs = _ending(folder), _ending(other)
    keys = sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))
    for key in keys[:5]:
        print(f"{key}: {str(ours.get(key))[:400]}\n  with no fault: {str(theirs.get(key))[:400]}")
    return len(keys)


def _key(event):
    return event["in"], event["number"], event["repeat"], event["epoch"]


def _trained_again(folder, epochs):
    """The epochs that were begun after they had been recorded, or that did not build on the one before."""
    # The resume check may train a first promotion from its start, but nothing else may.
    again = events(folder, "restarted")
    checks = journal(folder, "checked")
    assert all(c["passed"] and all(event["time"] < c["time"] for event in again) for c in checks), checks
    for event in (event for event in epochs if "test/weight" not in event["values"]):
        trial = newest(folder) / event["in"] / f"trials/{event['number']:04d}"
        witness = (trial / f"repeats/{event['repeat']}" if event["repeat"] else trial) / "files/witness"
        begun = (line.split() for line in witness.read_text().splitlines())
        twice = any(int(epoch) == event["epoch"] and float(at) > event["time"] + 0.002 for epoch, at in begun)
        for_the_check = any(
            (e["in"], e["number"]) == (event["in"], event["number"]) and e["time"] > event["time"]
            for e in again
        )
        if (twice and not for_the_check) or event["values"]["steps"] != 3 * event["epoch"]:
            yield event


def _ending(folder):
    result, sweep = summary(folder), newest(folder)
    ending = {"front": result["front"], "best": result["best"]["number"]}
    ending |= {f"trial {t['number']:04d}": t | {"mlflow_run_id": None} for t in result["trials"]}
    ending |= {f"values of {_key(event)}": event["values"] for event in events(folder, "trained")}
    for event in journal(folder, "proposed", "reruns"):
        ending[f"rerun {event['number']}"] = event["origin"], event["retry_of"], event["seed"]
    for path in sweep.rglob("*.pt"):
        weights = torch.load(path)["model"]
        ending[f"weights of {path.relative_to(sweep)}"] = {
            name: one.tolist() for name, one in weights.items()
        }
    return ending
