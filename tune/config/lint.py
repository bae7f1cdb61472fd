"""Warnings for spaces that are valid, but probably not what their writer meant."""

import json
import math
import os
import re
from collections import Counter

from tune.config.command import passes, uses
from tune.config.credentials import what_to_do_instead, written_secrets
from tune.config.length import extreme_values, names_the_length
from tune.config.settings import Plugin
from tune.config.sweep_config import SweepConfig
from tune.space import MISSING, brief, is_number
from tune.space.diagnostics import Diagnostics, Keys
from tune.space.scales import Steps
from tune.space.tree import Choice, Distribution, Range
from tune.system.redaction import redact_data

_LOSSES = {"loss", "nll", "perplexity", "ppl"}
_LOWER_IS_BETTER = _LOSSES | {"error", "err", "mse", "rmse", "mae", "wer", "cer", "fid"}
_HIGHER_IS_BETTER = {"accuracy", "acc", "f1", "auc", "auroc", "iou", "miou", "dice", "bleu", "psnr", "reward"}
_TURNS_IT_ROUND = {"neg", "negative", "minus", "inv", "inverse", "drop", "gap", "delta", "reduction"}
_WIDE_DECADES = 3


def lint(config: SweepConfig, diagnostics: Diagnostics) -> None:
    for node in config.params.distributions:
        if isinstance(node, Range):
            _scale(node, diagnostics)
            _reach(node, diagnostics)
        elif isinstance(node, Choice):
            _options(node, diagnostics)
        _default(node, diagnostics)
    for metric, mode in (config.objectives or {config.metric: config.mode}).items():
        _mode(metric, mode, ("objectives", metric) if config.objectives else ("mode",), diagnostics)
    _question(config, diagnostics)
    _size(config, diagnostics)
    _length(config, diagnostics)
    _window(config, diagnostics)
    _stopping(config, diagnostics)
    _first_trials(config, diagnostics)
    _command(config, diagnostics)
    for keys in credentials_in(config):
        what = "this seems to hold a credential, and the sweep's folder records it as it is"
        diagnostics.warn(keys, what, what_to_do_instead(keys))
    for name in sorted(config.secret_names - os.environ.keys()):
        diagnostics.warn(
            (), f"${{secret:{name}}} is not set here", "Export it, here or on each node that trains."
        )


def credentials_in(config: SweepConfig) -> list[Keys]:
    """Where the space has a credential that a resume needs, so that its folder cannot hide it."""
    given: dict[Keys, object] = {("command",): config.command}
    given |= {("params", name): value for name, value in config.params.to_data().items()}
    pip, env = (config.runtime.pip, config.runtime.env) if config.runtime else ([], {})
    given |= {("runtime", "pip"): pip} | {("runtime", "env", name): value for name, value in env.items()}
    named = [keys for keys, _ in written_secrets(config.to_data())]
    others = (keys for keys, value in given.items() if redact_data(value) != value)
    return [*dict.fromkeys([*named, *(keys for keys in others if keys not in {one[:2] for one in named})])]


def _command(config: SweepConfig, diagnostics: Diagnostics) -> None:
    if not (words := config.command):
        return
    referred = f"{config.params.to_data()} {config.written_epochs}"
    gets_all = config.wandb_config or config.config_file
    searched = dict.fromkeys(node.path for node in config.params.distributions if not gets_all)
    if unused := [p for p in searched if not passes(words, p) and f"${{params.{p}}}" not in referred]:
        what = f"it is never given {', '.join(unused)}, so searching that changes nothing"
        diagnostics.warn(("command",), what, f"Add ${{args}}, or ${{params.{unused[0]}}}")
    if config.confirm and not uses(words, "trial.seed"):
        what = "the command is given no seed, so confirm cannot vary it"
        diagnostics.warn(("confirm",), what, "Pass ${trial.seed} as the script's seed.")
    if (config.repeats or 1) > 1 and not (uses(words, "trial.seed") or uses(words, "trial.repeat")):
        what = "the command is told neither the seed nor the repeat, so its repeats may all be alike"
        fix = "Pass ${trial.seed} as the script's seed, or ${trial.repeat} as its fold."
        diagnostics.warn(("repeats",), what, fix)
    if config.resources.workers > 1 and ("torchrun" in words or "torch.distributed.run" in words):
        what = f"each of the {config.resources.workers} workers would start a torchrun of its own"
        diagnostics.warn(("command",), what, "Write python in place of torchrun and its options.")


def _scale(node: Range, diagnostics: Diagnostics) -> None:
    for kind, log_kind in (("uniform", "loguniform"), ("int", "logint")):
        if kind not in node.written or "step" in node.written or node.path.endswith("seed"):
            continue
        low, high = node.written[kind]
        if low > 0 and (decades := math.log10(high) - math.log10(low)) > _WIDE_DECADES - 1e-9:
            what = f"{decades:.0f} decades on a linear scale: 90% of the trials fall above {high / 10:g}"
            diagnostics.warn(node.keys, what, f"Write {{{log_kind}: {brief([low, high])}}}")


def _reach(node: Range, diagnostics: Diagnostics) -> None:
    if isinstance(node.scale, Steps):
        low, high = node.written.get("uniform") or node.written["int"]
        if (last := node.scale.value(node.axis.high)) != high:
            steps = f"steps of {brief(node.written['step'])} from {brief(low)} end at {brief(last)}"
            fix = f"End the range at {brief(last)}, or change the step."
            diagnostics.warn(node.keys, f"{brief(high)} is out of reach: {steps}", fix)


def _options(node: Choice, diagnostics: Diagnostics) -> None:
    counts = Counter(json.dumps(option, sort_keys=True) for option in node.written["choice"])
    for text, count in counts.items():
        if count > 1:
            what = f"{brief(json.loads(text))} is listed {count} times"
            diagnostics.warn(node.keys, what, "List it once. To favour it, add weights.")
    if node.default is MISSING:
        holders = [index for index, option in enumerate(node.options) if option.has_default()]
        if holders and holders[0] > 0:
            what = "the baseline takes the first option, so the defaults in the others are not used"
            diagnostics.warn(node.keys, what, "Put your usual option first, or give the choice a default.")


def _default(node: Distribution, diagnostics: Diagnostics) -> None:
    if node.default is not MISSING and node.distance(node.default) >= 1:
        what = f"the default, {brief(node.default)}, is not among the values that are searched"
        fix = "The baseline runs it anyway. Widen the search to include it, or change the default."
        diagnostics.warn((*node.keys, "default"), what, fix)


def _question(config: SweepConfig, diagnostics: Diagnostics) -> None:
    is_rays = isinstance(config.scheduler, Plugin) and config.scheduler.type.startswith("ray.")
    if config.constraints and is_rays:
        what = "Ray Tune's schedulers do not see constraints, and may stop the trials that meet them"
        diagnostics.warn(("scheduler",), what, "Use asha or median.")
    if config.checkpoints.front and not config.other_objectives:
        diagnostics.warn(("checkpoints", "front"), "this is not used with one objective", "Remove it.")


def _mode(metric: str, mode: str, keys: Keys, diagnostics: Diagnostics) -> None:
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", metric).lower()
    words = {word if word == "f1" else word.rstrip("0123456789") for word in re.findall("[a-z0-9]+", name)}
    lower, higher = words & _LOWER_IS_BETTER, words & _HIGHER_IS_BETTER
    # dice_loss is a loss, whatever else it is.
    usual = "min" if lower else "max" if higher else None
    if usual and usual != mode and not words & _TURNS_IT_ROUND and not name.startswith("-"):
        what = f"{keys[-1]}: {mode} looks for the {'highest' if usual == 'min' else 'lowest'} {metric}"
        diagnostics.warn(keys, what, f"Write {keys[-1]}: {usual}, unless that is what you want.")


def _size(config: SweepConfig, diagnostics: Diagnostics) -> None:
    size = config.params.size
    if size == 1 and config.trials != 1:
        fix = "Give a parameter a distribution, such as lr: {loguniform: [1e-4, 1]}"
        diagnostics.warn(("params",), "there is nothing to search: every parameter has one value", fix)
    size = config.rules.size if config.sampler.type == "grid" else None
    if size and config.trials and size >= 2 * config.trials:
        what = f"the grid has {size:,} configurations, and trials: {config.trials} covers only a part of it"
        diagnostics.warn(("trials",), what, "Leave trials out to run them all, or use sampler: qmc.")


def _length(config: SweepConfig, diagnostics: Diagnostics) -> None:
    searched = {node.path: node for node in config.params.distributions if names_the_length(node.path)}
    for path, node in searched.items() if config.epochs_from is None else ():
        values = [value for _, value in extreme_values(config.params.root, path) if is_number(value)]
        if (longest := max(values, default=0)) > config.epochs:
            what = f"this can be {brief(longest)}, but epochs: {config.epochs} ends every trial before that"
            fix = f"To give each trial its own length, write epochs: ${{params.{path}}}"
            diagnostics.warn(node.keys, what, fix)


def _window(config: SweepConfig, diagnostics: Diagnostics) -> None:
    if config.score.window > config.epochs:
        what = f"the mean of the last {config.score.window} epochs needs more than epochs: {config.epochs}"
        diagnostics.warn(("score",), what, "Shorten the window, or train longer.")


def _stopping(config: SweepConfig, diagnostics: Diagnostics) -> None:
    # With one epoch and ASHA merely left at its default, nobody expects a trial to be stopped.
    is_written = diagnostics.place(("asha",)) != diagnostics.home
    if config.asha and not (config.rungs or config.decision_repeats) and (config.epochs > 1 or is_written):
        first = config.asha.grace
        what = f"no trial can be stopped: the first rung, epoch {first}, is not before the last epoch"
        fix = f"Set grace below epochs ({config.epochs}), or write asha: false."
        diagnostics.warn(("asha", "grace"), what, fix)


def _first_trials(config: SweepConfig, diagnostics: Diagnostics) -> None:
    for index, params in enumerate(config.first_trials):
        if config.params.locate(params) is None:
            fix = "It runs anyway, but the sampler cannot learn from it."
            diagnostics.warn(("first_trials", index), "these parameters lie outside the space", fix)
    wanted = len(config.first_trials) + config.params.has_defaults
    if config.first_trials and config.trials and wanted > config.trials:
        what = f"trials: {config.trials} ends the sweep before all of the first trials have run"
        diagnostics.warn(("first_trials",), what, f"Write trials: {wanted}, or more.")
