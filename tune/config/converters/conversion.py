"""Reads another tool's file, has its converter fill a draft, and checks the result as a space."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from tune.config.converters.draft import Draft
from tune.config.converters.hydra import convert_hydra
from tune.config.converters.wandb import convert_wandb
from tune.config.lint import lint
from tune.config.loading import apply_words, dialect_of
from tune.config.reading import read_file
from tune.config.substitution import substitute
from tune.config.sweep_config import build_space, needs_trials
from tune.space.diagnostics import Diagnostics, SourceLocation

# What a source may lack, with an example that also stands in for it while the rest is checked.
_NEEDED = {
    "trainable": ("train.py", "where train(params, trial) is"),
    "metric": ("val/score", "the name that trials are compared by"),
    "mode": ("min", "min or max"),
    "trials": (24, "how many trials to run"),
    "epochs": (10, "the most epochs that a trial trains"),
}


def convert_file(path: Path, arguments: Sequence[str] = ()) -> Draft:
    diagnostics = Diagnostics(SourceLocation(str(path), file=path))
    source = diagnostics.document = read_file(path, diagnostics.home, diagnostics, strict=False)
    if (dialect := dialect_of(source)) is None:
        if isinstance(source, dict) and "trainable" in source:
            diagnostics.stop((), "this is already a space file", f"Run: python -m tune.check space={path}")
        fix = "A W&B sweep has parameters and method. A Hydra config has hydra.sweeper."
        diagnostics.stop((), "this is neither a W&B sweep nor a config of Hydra's Optuna sweeper", fix)
    draft = Draft(f"Converted from the {dialect} sweep {path.name} by python -m tune.convert.", diagnostics)
    (convert_wandb if dialect == "W&B" else convert_hydra)(source, draft)
    apply_words(draft.document, arguments, diagnostics)
    for argument in arguments:
        draft.forget(argument.partition("=")[0])
    _check(draft)
    return draft


def _check(draft: Draft) -> None:
    absent = [key for key in _NEEDED if key not in draft.document]
    missing = [key for key in absent if key != "trials" or needs_trials(draft.document)]
    for key in missing:
        example, meaning = _NEEDED[key]
        draft.note((), f"TO DO: add {key} ({meaning}), or convert with an argument such as {key}={example}")
    whole = draft.diagnostics.document = deepcopy(draft.document)
    for key in missing:
        whole.put(key, _NEEDED[key][0], draft.diagnostics.home)
    if "epochs" in missing:
        whole["epochs"] = 10**9  # so that no warning rests on the example
    substitute(whole, draft.diagnostics)
    config = build_space(whole, draft.diagnostics)
    lint(config, draft.diagnostics)
    draft.notes += [f"Warning: {warning}" for warning in draft.diagnostics.warnings]
