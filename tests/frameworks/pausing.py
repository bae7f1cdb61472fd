"""Compares a framework's trial that is paused and resumed with one that is trained straight through."""

import torch

from tests.harness import resume, run_trial


def run_straight(train, folder, metric, epochs=5, **options):
    return run_trial(train, folder / "straight", metric=metric, mode="min", epochs=epochs, **options)


def assert_resumes_exactly(train, folder, metric, pauses=(1, 3), epochs=5, **options):
    """Returns the straight run."""
    straight = run_straight(train, folder, metric, epochs, **options)
    last = straight.epochs[-1].epoch
    for pause in pauses:
        job = {"metric": metric, "mode": "min", "epochs": epochs, "rungs": (pause,), "continues": False}
        paused = run_trial(train, folder / f"paused_{pause}", **job, **options)
        rest = resume(train, paused, **options)
        assert len(paused.epochs) == pause
        assert [done.values for done in paused.epochs + rest.epochs] == [d.values for d in straight.epochs]
        assert_equal(rest.checkpoint(last)["model"], straight.checkpoint(last)["model"])
        assert not straight.warnings + paused.warnings + rest.warnings
    return straight


def evaluated(train, run, epoch, **options):
    """What `tune.evaluate` gives for the checkpoint of this epoch."""
    objective = run.job.epochs.objective
    job = {"metric": objective.metric, "epochs": objective.epochs, "checkpoint": run.path(epoch)}
    return run_trial(
        train, run.job.files.folder.path, run.job.trial.params, **job, **options, evaluating=True
    ).exited.values


def assert_equal(weights, others):
    torch.testing.assert_close(dict(weights), dict(others), rtol=0, atol=0)
