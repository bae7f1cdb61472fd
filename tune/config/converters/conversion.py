"""Reads another tool's file, has its converter fill a draft, and checks the result as a space."""

import re
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from tune.config.converters.draft import Draft
from tune.config.converters.hydra import convert_hydra
from tune.config.converters.hydra_application import find_application
from tune.config.converters.length import take_epochs
from tune.config.converters.wandb import convert_wandb
from tune.config.lint import lint
from tune.config.loading import apply_words, dialect_of
from tune.config.reading import read_file
from tune.config.substitution import substitute
from tune.config.sweep_config import SweepConfig, build_space, needs_trials
from tune.space.diagnostics import Diagnostics, SourceLocation, Table

# What a source may lack, with an example that also stands in for it while the rest is checked.
_NEEDED = {
    "metric": ("val/score", "the name that trials are compared by"),
    "mode": ("min", "min or max"),
    "trials": (24, "how many trials to run"),
    "epochs": (10, "the most epochs that a trial trains"),
}


def convert_file(path: Path, arguments: Sequence[str] = (), program: str | None = None) -> Draft:
    """`arguments` set keys of the new file. `program` names the script, where the source does not."""
    diagnostics = Diagnostics(SourceLocation(str(path), file=path))
    source = diagnostics.document = read_file(path, diagnostics.home, diagnostics, strict=False)
    dialect, hydra = dialect_of(source), None
    if dialect == "Hydra" or (dialect is None and isinstance(source, Table) and "defaults" in source):
        application = find_application(path, program)
        hydra = application, application.compose()
        dialect = dialect or dialect_of(hydra[1].config)
    if dialect is None:
        if isinstance(source, dict) and "trainable" in source:
            diagnostics.stop((), "this is already a space file", f"Run: python -m tune.check space={path}")
        fix = "A W&B sweep has parameters and method. A Hydra config has hydra.sweeper."
        diagnostics.stop((), "this is neither a W&B sweep nor a config of Hydra's Optuna sweeper", fix)
    title = f"Converted from the {dialect} sweep {path.name} by python -m tune.convert."
    draft = Draft(title, diagnostics, [argument.partition("=")[0] for argument in arguments], program)
    if hydra:
        diagnostics.document = hydra[1].config
        convert_hydra(*hydra, draft)
    else:
        convert_wandb(source, draft)
    apply_words(draft.document, arguments, diagnostics)
    for key in draft.given:
        draft.forget(key)
    if "epochs" not in draft.document:
        take_epochs(draft, _as_space(draft))
    _check(draft)
    return draft


def _missing(document: Table) -> list[str]:
    return [key for key in _NEEDED if key not in document and (key != "trials" or needs_trials(document))]


def _check(draft: Draft) -> None:
    if not draft.document.keys() & {"trainable", "command"}:
        ways = "program=train.py for a script, or trainable=train.py for a function train(params, trial)"
        draft.note((), f"TO DO: add command or trainable, or convert with {ways}")
    for key in _missing(draft.document):
        example, meaning = _NEEDED[key]
        draft.note((), f"TO DO: add {key} ({meaning}), or convert with an argument such as {key}={example}")
    lint(_as_space(draft), draft.diagnostics)
    draft.notes += [f"Warning: {warning}" for warning in draft.diagnostics.warnings]


def _as_space(draft: Draft) -> SweepConfig:
    """The draft, with examples for what it lacks."""
    diagnostics = draft.diagnostics
    whole = diagnostics.document = deepcopy(draft.document)
    for key in _missing(whole):
        # So long that no warning rests on the example.
        whole.put(key, 10**9 if key == "epochs" else _NEEDED[key][0], diagnostics.home)
    if "command" not in whole:
        whole.put("trainable", whole.get("trainable", "train.py"), diagnostics.home)
    elif "command" not in draft.given:
        # Its variables need to be set only when the sweep runs.
        whole["command"] = [re.sub(r"(\$\{env:\w+)\}", r"\1,x}", word) for word in _words(whole["command"])]
    substitute(whole, diagnostics)
    return build_space(whole, diagnostics)


def _words(command: str | list[str]) -> list[str]:
    return command.split() if isinstance(command, str) else command
