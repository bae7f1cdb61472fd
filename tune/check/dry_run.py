"""Trains one epoch on each branch of a space, to find what only running it can."""

import math
import random
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from itertools import chain, islice, takewhile
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tune.backends.simulated import controller_in_memory
from tune.check.plan import duration, expected_epochs, lengths, print_run
from tune.checkpoint.resume.comparison import Comparison, resume_warning
from tune.config import SweepConfig
from tune.errors import did_you_mean
from tune.packaging.runtime import provide
from tune.protocol.job import Program
from tune.search.outcome import report_with
from tune.search.proposer import planned_trials
from tune.space import Axis, SearchSpace, is_number
from tune.space.tree import Choice, Fixed
from tune.storage.record import objective_of
from tune.system.hash_seed import chosen_hash_seed
from tune.system.limits import usable_cpus
from tune.system.redaction import redact

if TYPE_CHECKING:
    from tune.check.trainable import DryRun, DryRunner

_MOST_RUNS = 20


def covering_params(params: SearchSpace) -> Iterator[dict[str, Any]]:
    """The defaults, then as few variations of them as take every option that is not a mere number."""
    nodes = {node.axis: node for node in params.distributions}
    choices = [node for node in params.distributions if isinstance(node, Choice)]
    options = {option for choice in choices for option in choice.options}
    untried = {option for option in options if not (isinstance(option, Fixed) and is_number(option.value))}

    def pick(axis: Axis) -> float:
        node = nodes[axis]
        usual = (node.locate(node.complete(), {}) or {}).get(axis, axis.at(0.5))
        if not isinstance(node, Choice):
            return usual
        order = [int(usual), *range(len(node.options))]
        index = next((i for i in order if not untried.isdisjoint(node.options[i].walk())), int(usual))
        untried.discard(node.options[index])
        return index

    yield params.draw(pick)
    while untried:
        yield params.draw(pick)


def _allowed_branches(config: SweepConfig) -> Iterator[dict[str, Any]]:
    rng = random.Random(0)
    for params in covering_params(config.params):
        yield next(chain(config.rules.near(params, rng), config.rules.draws(rng)))


def dry_run_branches(config: SweepConfig) -> bool:
    """Prints what each run showed, and returns whether all were sound."""
    provide(config.runtime)
    controller_in_memory(config).search.algorithms.load_plugins()
    if config.callbacks:
        from tune.backends.ray.callbacks import load_callbacks

        load_callbacks(config, Path.cwd())
    from tune.check.trainable import DryRunner

    has_branches = len([*islice(covering_params(config.params), 2)]) > 1
    print(f"\nOne epoch{' on each branch' * has_branches}, on one worker", flush=True)
    if config.command:
        from tune.check.command import dry_run_command

        return dry_run_command(config, islice(_allowed_branches(config), _MOST_RUNS))
    with tempfile.TemporaryDirectory() as scratch:
        program, objective = Program.of(config, Path.cwd(), chosen_hash_seed()), objective_of(config)
        runner = DryRunner(program, replace(objective, rungs=()), config.seed, Path(scratch))
        with runner.launcher:
            return _run_branches(config, runner)


def _run_branches(config: SweepConfig, runner: "DryRunner") -> bool:
    branches, promotes = _allowed_branches(config), config.may_pause and not config.checkpoints.trust
    resume: Comparison | None = None
    runs: list[DryRun] = []
    faults = []

    def replacements() -> Iterator[dict[str, Any]]:
        """Random ones, for as long as the trainable has rejected all."""
        return takewhile(lambda _: not runs, config.rules.draws(random.Random(config.seed)))

    for params in islice(chain(branches, replacements()), _MOST_RUNS):
        if runs or not promotes:
            run = runner.first_epoch(params)
        else:
            run, resume = runner.check_resume(params)
        if run.rejection:
            print_run(config, params, "rejected", [run.rejection])
            continue
        fault, remarks = _judge(run, config.metric)
        if not fault and config.metric in run.first.values:
            remarks += _further(run, config)
        outcome = "FAILED" if fault else f"ok, {duration(run.first.seconds)}"
        details = [] if not fault or fault in faults else fault.splitlines()
        print_run(config, params, outcome, details + remarks)
        runs.append(run)
        faults += [fault] if fault else []
    if next(branches, None) is not None:
        print(f"  Stopped after {_MOST_RUNS} runs, so some options were not tried.")
    if not runs:
        print("\nThe trainable rejected every configuration that was tried.")
    elif not faults:
        warnings = dict.fromkeys(f"Warning: {text}" for run in runs for text in run.warnings)
        print(redact("\n".join(["", *warnings, *([_describe_resume(resume)] if promotes else [])])))
        print(f"\n{_estimate(config, runs)}")
    return bool(runs) and not faults


def _describe_resume(found: Comparison | None) -> str:
    if found is None:
        return "Promotion     not checked: the trial had no checkpoint to go on from, or no second epoch."
    if found.reason:
        return f"Warning: {resume_warning(found.reason)}"
    return "Promotion     ok: an epoch from the checkpoint was the same as one trained straight on."


def _judge(run: "DryRun", metric: str) -> tuple[str | None, list[str]]:
    """What would break a sweep, and what is only worth knowing."""
    if run.exited.error:
        return run.exited.traceback or run.exited.error, []
    unread = ", ".join(run.exited.unread)
    remarks = [f"Warning: the first epoch never read {unread}"] if unread else []
    if metric in run.first.values:
        value = run.first.values[metric]
        return None, [f"{metric} {value:.4g}" + ("" if math.isfinite(value) else ": diverged"), *remarks]
    absent = f"the first epoch reported {', '.join(run.first.values) or 'nothing'}, but not {metric}"
    meant = get_close_matches(metric, run.first.values, n=1, cutoff=0.8)
    if meant := meant or [name for name in run.first.values if metric.lower() in name.lower()]:
        return f"{absent}\nDid you mean metric: {meant[0]}?", remarks
    return None, [f"Warning: {absent}. That is fine only if a later epoch does.", *remarks]


def _further(run: "DryRun", config: SweepConfig) -> Iterator[str]:
    """The other objectives and the constrained values."""
    for name in objective_of(config).names[1:]:
        if name in run.first.values:
            yield f"{name} {run.first.values[name]:.4g}"
        else:
            hint = did_you_mean(name, run.first.values) or f" {report_with(config.metric)}"
            yield f"Warning: the first epoch did not report {name}, so it could not be a trial's best.{hint}"


def _estimate(config: SweepConfig, runs: list["DryRun"]) -> str:
    # The first set-up pays for imports and data, which a warm slot does only once.
    first, *later = (run.setup_seconds for run in runs)
    setup = fmean(later or [0]) if config.warm else first
    epoch = fmean(run.first.seconds for run in runs)
    if (trials := planned_trials(config)) is None:
        whole = (setup + epoch * fmean(lengths(config))) * (config.repeats or 1)
        return f"A trial that is not stopped takes about {duration(whole)}."
    total = first + setup * trials + epoch * expected_epochs(config, trials)
    fitting = int(usable_cpus() / (config.resources.cpus * config.resources.workers))
    at_once = min(trials, config.concurrency or max(1, fitting))
    side_by_side = f", or {duration(total / at_once)} with {at_once} trials at once" if at_once > 1 else ""
    return f"Training takes about {duration(total)} one trial at a time{side_by_side}, plus Ray's start."
