"""A space in words: its settings, its parameter tree and some sample trials."""

import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

from tune.backends.simulated import SimulatedBackend, controller_in_memory
from tune.config import SweepConfig
from tune.config.command import as_typed
from tune.driver.learning import learn
from tune.reporting.formatting import goal, learnt
from tune.scoring.objective import Objective
from tune.search.proposer import planned_trials
from tune.search.samplers.base import first_trials
from tune.space import MISSING, brief, kind_of, look_up
from tune.space.scales import Steps
from tune.space.tree import Choice, Group, Node, Range, Reference
from tune.storage.trials import TrialState
from tune.system.redaction import redact


def draw_trial(config: SweepConfig, number: int) -> dict[str, Any]:
    """The parameters that the random sampler gives the trial of this number."""
    return next(config.rules.draws(random.Random(f"{config.seed}/{number}")))


def describe(config: SweepConfig, samples: int) -> Iterator[str]:
    for label, text in _settings(config):
        yield f"{label:<10} {text}"
    yield "\nParameters"
    yield from outline(config.params.root)
    given = [
        ("baseline" if origin == "defaults" else "given", params) for params, origin in first_trials(config)
    ]
    if given:
        yield "\nFirst trials"
    for number, (label, params) in enumerate(given):
        yield f"  {number:>3}  {summary(config, params)}  ({label})"
    if samples and config.params.axes:
        yield "\nSample trials, drawn at random"
        for number in range(len(given), len(given) + samples):
            yield f"  {number:>3}  {summary(config, draw_trial(config, number))}"


def summary(config: SweepConfig, params: dict[str, Any]) -> str:
    shown = {
        path: f"{value:.4g}" if isinstance(value, float) else brief(value)
        for path, value in config.params.searched(params).items()
    }
    return "  ".join(f"{path}={text}" for path, text in shown.items()) or "the fixed parameters"


def print_run(config: SweepConfig, params: dict[str, Any], outcome: str, details: list[str]) -> None:
    lines = [f"  {outcome:<13} {summary(config, params)}", *(f"      {line}" for line in details)]
    print(redact("\n".join(lines)), flush=True)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.3g} s"


def _settings(config: SweepConfig) -> Iterator[tuple[str, str]]:
    trials, resources, window = planned_trials(config), config.resources, config.score.window
    named = {"best": "its best epoch", "last": "its last epoch"}
    epochs = named.get(config.score.kind, f"its last {window} epochs")
    yield "Space", f"{config.name} is valid"
    yield ("Command", as_typed(config.command)) if config.command else ("Trainable", config.trainable)
    yield "Goal", f"{goal(config)}, each trial at {epochs}"
    if config.other_objectives:
        yield "Front", f"up to {config.front_size} trials on it train to the end, and keep their checkpoints"
    for line in learnt(config, learn(config)):
        yield "Learns", line
    if config.require:
        yield "Require", f"{'; '.join(config.require)}: {_share_left(config)}"
    if (repeats := config.repeats or 1) > 1:
        counts = ", ".join(map(str, config.decision_repeats))
        yield (
            "Repeats",
            f"a score is the mean of {repeats}" + (f"; weak trials stop after {counts}" if counts else ""),
        )
    count = f"{trials:,}" if trials else "until a limit is reached"
    every = " (every configuration)" if trials and trials == config.rules.size else ""
    yield "Trials", f"{count}{every}, sampler {config.sampler.type}, seed {config.seed}"
    gpus = resources.gpus if resources.gpus == "auto" else f"{resources.gpus:g}"
    yield "Resources", f"workers {resources.workers}, each with cpus {resources.cpus:g} and gpus {gpus}"
    if limits := list(_limits(config)):
        yield "Limits", ", ".join(limits)
    if config.epochs_from:
        yield "Length", f"params.{config.epochs_from} is each trial's last epoch, at most {config.epochs}"
    if config.asha and config.rungs:
        rungs = ", ".join(map(str, config.rungs))
        passes = f"about 1 trial in {config.asha.factor} passes each"
        yield "Rungs", f"after epoch {rungs} of {config.epochs}; {passes}"
    elif config.scheduler:
        yield "Stopping", f"by {config.scheduler.type}"
    else:
        end = "its last epoch" if config.epochs_from else f"epoch {config.epochs}"
        yield "Rungs", f"none: every trial trains to {end}"
    if trials:
        full = round(trials * repeats * fmean(lengths(config)))
        # Both come from samples, if the length is searched.
        expected = min(round(expected_epochs(config, trials)), full)
        saved = 1 - expected / full
        saving = f"about {expected:,}, against {full:,} to train every trial ({saved:.0%} saved)"
        about = "about " * (len({*lengths(config)}) > 1)
        more = ", and more for a wide front" * bool(config.other_objectives)
        more += ", and more for checks on slow starters" * config.checks_itself
        unhalved = f"{'at most ' * bool(config.scheduler)}{about}{full:,}"
        yield "Epochs", saving + more if _halves(config) else unhalved


def _share_left(config: SweepConfig) -> str:
    rules = config.rules
    share = f"{rules.share:.0%}" if 0.095 < rules.share < 0.995 else f"{100 * rules.share:.3g}%"
    if rules.is_counted:
        return f"{share} of the space is left, {rules.size:,} of {config.params.size:,} configurations"
    return f"about {share} of the space is left"


def _halves(config: SweepConfig) -> bool:
    return bool(config.asha and (config.rungs or config.decision_repeats))


def _limits(config: SweepConfig) -> Iterator[str]:
    if config.limits.time:
        yield f"{duration(config.limits.time)} in all"
    if config.limits.trial_time:
        yield f"{duration(config.limits.trial_time)} a trial"
    if config.limits.target is not None:
        yield f"ends at a score of {config.limits.target:g}"


_MOST_OPTIONS = 12


def outline(root: Node) -> list[str]:
    rows = list(_parts(root, 1) if isinstance(root, Group) else _rows("params", root, 1))
    width = min(max((len(name) for name, _ in rows), default=0), 40)
    return [f"{name:<{width}}  {text}".rstrip() for name, text in rows] or ["  none"]


def _parts(group: Group, depth: int) -> Iterator[tuple[str, str]]:
    for key, part in group.parts.items():
        yield from _rows(str(key), part, depth)


def _rows(name: str, node: Node, depth: int) -> Iterator[tuple[str, str]]:
    name = "  " * depth + name
    if isinstance(node, Reference):
        yield name, node.text
    elif node.is_constant():
        yield name, brief(node.complete())
    elif isinstance(node, Range):
        yield name, _range(node) + _default(node)
    elif isinstance(node, Group):
        yield name, ""
        yield from _parts(node, depth + 1)
    elif isinstance(node, Choice):
        weights = node.axis.weights or ()
        total = sum(weights)
        shares = [f" ({weight / total:.0%})" for weight in weights] or [""] * len(node.options)
        if all(option.is_constant() for option in node.options):
            options = [brief(o.complete()) + shares[i] for i, o in enumerate(node.options[:_MOST_OPTIONS])]
            more = [f"and {len(node.options) - len(options):,} more"] * (len(node.options) > len(options))
            yield name, f"one of {', '.join(options + more)}{_default(node)}"
        else:
            yield name, f"one of {len(node.options)} branches{_default(node)}"
            for index, option in enumerate(node.options):
                yield from _rows(f"branch {index + 1}{shares[index]}", option, depth + 1)


def _range(node: Range) -> str:
    kind = kind_of(node.written) or ""
    a, b = map(brief, node.written[kind])
    if isinstance(node.scale, Steps):
        count = node.size() or 0
        shown = [brief(node.scale.value(step)) for step in sorted({*range(min(count, 3)), count - 1})]
        return ", ".join(shown if count <= 4 else [*shown[:2], "...", shown[-1]]) + f" ({count:,} values)"
    text = {
        "uniform": f"{a} to {b}",
        "loguniform": f"{a} to {b}, log scale",
        "int": f"whole numbers {a} to {b}",
        "logint": f"whole numbers {a} to {b}, log scale",
        "normal": f"normal, mean {a}, standard deviation {b}",
        "lognormal": f"log-normal, median {a}, factor {b}",
    }[kind]
    rounded = f", rounded to multiples of {brief(node.written['round'])}" if "round" in node.written else ""
    return text + rounded


def _default(node: Range | Choice) -> str:
    return "" if node.default is MISSING else f"; default {brief(node.default)}"


# Enough for a figure within some percent, and few enough to be simulated in a tenth of a second.
_SIMULATED_TRIALS = 300


def lengths(config: SweepConfig) -> list[int]:
    """The last epochs of a fair sample of trials, or of all if the sweep runs every configuration."""
    if config.epochs_from is None:
        return [config.epochs]
    size = config.params.size
    if size and size <= min(_SIMULATED_TRIALS, planned_trials(config) or size):
        drawn = list(config.rules.grid())
    else:
        drawn = [draw_trial(config, number) for number in range(_SIMULATED_TRIALS)]
    return [int(look_up(params, config.epochs_from)) for params in drawn]


def expected_epochs(config: SweepConfig, trials: int) -> float:
    """Simulates sweeps whose trials come in no order of merit, and keep their rank from rung to rung.

    A formula in 1/factor falls short by up to a third: while a rung has seen few trials, more pass it.
    For a scheduler other than ASHA this is the upper bound.
    """
    repeats = config.repeats or 1
    if not _halves(config):
        return trials * repeats * fmean(lengths(config))
    simulated, ends = min(trials, _SIMULATED_TRIALS), [*config.rungs, config.epochs]
    # One simulated epoch stands for all those up to the next rung.
    objective = Objective("loss", "min", len(ends), range(1, len(ends)))
    objective = replace(objective, repeats=repeats, repeat_rungs=config.decision_repeats)
    settings: dict[str, Any] = {"trainable": "none", "metric": "loss", "mode": "min"}
    settings |= {"epochs": len(ends), "sampler": "random"}
    settings |= {"trials": simulated, "asha": config.to_data()["asha"], "params": {"x": {"uniform": [0, 1]}}}
    settings["asha"] = settings["asha"] and settings["asha"] | {
        "adaptive": False
    }  # checks depend on the curves
    if config.command and config.resume_args is None:
        settings["asha"] |= {"promote": False}
    if config.epochs_from:
        counts = Counter(lengths(config))
        options = [{"stages": bisect_left(ends, length) + 1, "epochs": length} for length in counts]
        settings["params"]["length"] = {"choice": options, "weights": [*counts.values()]}
        objective = replace(objective, epochs_from="length.stages")

    def trained(trial: TrialState) -> int:
        last = trial.params["length"]["epochs"] if config.epochs_from else config.epochs
        return int(sum(min(ends[len(training.epochs) - 1], last) for training in trial.trainings))

    stand_in, totals = SweepConfig.from_data(settings), []
    for seed in range(min(_SIMULATED_TRIALS // simulated // repeats or 1, 30)):
        controller = controller_in_memory(stand_in.model_copy(update={"seed": seed}), objective)
        SimulatedBackend(lambda job, epoch: job.trial.params["x"]).run_all(controller)
        totals.append(sum(map(trained, controller.record.state.trials)))
    return fmean(totals) * trials / simulated
