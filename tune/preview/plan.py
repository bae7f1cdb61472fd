"""A space in words: its settings, its parameter tree and some sample trials."""

import random
from collections.abc import Iterator
from typing import Any

from tune.preview.budget import expected_epochs
from tune.preview.outline import outline
from tune.search.proposer import planned_trials
from tune.space import Space
from tune.space.writing import brief


def draw_trial(space: Space, number: int) -> dict[str, Any]:
    """The parameters that the random sampler gives the trial of this number."""
    return space.params.sample(random.Random(f"{space.seed}/{number}"))


def describe(space: Space, samples: int) -> Iterator[str]:
    for label, text in _settings(space):
        yield f"{label:<10} {text}"
    yield "\nParameters"
    yield from outline(space.params.root)
    given = [("baseline", space.params.defaults())] if space.params.has_defaults else []
    given += [("given", params) for params in space.first_trials]
    if given:
        yield "\nFirst trials"
    for number, (label, params) in enumerate(given):
        yield f"  {number:>3}  {summary(space, params)}  ({label})"
    if samples and space.params.axes:
        yield "\nSample trials, drawn at random"
        for number in range(len(given), len(given) + samples):
            yield f"  {number:>3}  {summary(space, draw_trial(space, number))}"


def summary(space: Space, params: dict[str, Any]) -> str:
    shown = {
        path: f"{value:.4g}" if isinstance(value, float) else brief(value)
        for path, value in space.params.searched(params).items()
    }
    return "  ".join(f"{path}={text}" for path, text in shown.items()) or "the fixed parameters"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.3g} s"


def _settings(space: Space) -> Iterator[tuple[str, str]]:
    trials, resources, window = planned_trials(space), space.resources, space.score.window
    epochs = {"best": "its best epoch", "last": "its last epoch"}.get(
        space.score.kind, f"its last {window} epochs"
    )
    yield "Space", f"{space.name} is valid"
    yield "Trainable", space.trainable
    yield (
        "Goal",
        f"the {'highest' if space.mode == 'max' else 'lowest'} {space.metric}, each trial at {epochs}",
    )
    count = f"{trials:,}" if trials else "until a limit is reached"
    every = " (every configuration)" if trials and trials == space.params.size else ""
    yield "Trials", f"{count}{every}, by {space.sampler.type}, seed {space.seed}"
    gpus = resources.gpus if resources.gpus == "auto" else f"{resources.gpus:g}"
    yield "Resources", f"workers {resources.workers}, each with cpus {resources.cpus:g} and gpus {gpus}"
    if limits := list(_limits(space)):
        yield "Limits", ", ".join(limits)
    if space.asha and space.rungs:
        rungs = ", ".join(map(str, space.rungs))
        yield (
            "Rungs",
            f"after epoch {rungs} of {space.epochs}; about 1 trial in {space.asha.factor} passes each",
        )
    else:
        yield "Rungs", f"none: every trial trains to epoch {space.epochs}"
    if trials:
        full, expected = trials * space.epochs, round(expected_epochs(space, trials))
        saving = (
            f"about {expected:,}, against {full:,} to train every trial ({1 - expected / full:.0%} saved)"
        )
        yield "Epochs", saving if space.rungs else f"{full:,}"


def _limits(space: Space) -> Iterator[str]:
    if space.limits.time:
        yield f"{duration(space.limits.time)} in all"
    if space.limits.trial_time:
        yield f"{duration(space.limits.trial_time)} a trial"
    if space.limits.target is not None:
        yield f"ends at a score of {space.limits.target:g}"
