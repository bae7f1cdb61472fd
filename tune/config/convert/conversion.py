"""Reads another tool's file, has its converter fill a draft, and checks the result as a space."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import pairwise
from pathlib import Path

from tune.config.convert.draft import Draft
from tune.config.convert.hydra import convert_hydra
from tune.config.convert.hydra_application import find_application
from tune.config.convert.wandb import convert_wandb
from tune.config.length import longest_trial, names_the_length
from tune.config.lint import lint
from tune.config.loading import apply_words, dialect_of
from tune.config.substitution import substitute
from tune.config.sweep_config import SweepConfig, build_space, needs_trials
from tune.config.yaml.reading import read_file
from tune.errors import InputError
from tune.space.diagnostics import Diagnostics, SourceLocation, Table
from tune.space.tree import Distribution, Fixed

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
        words = whole["command"].split() if isinstance(whole["command"], str) else whole["command"]
        whole["command"] = [re.sub(r"(\$\{env:\w+)\}", r"\1,x}", word) for word in words]
    substitute(whole, diagnostics)
    return build_space(whole, diagnostics)


def take_epochs(draft: Draft, config: SweepConfig) -> None:
    """A searched parameter comes first. Where the source is unclear, `epochs` is left to the user."""
    named = [node for node in config.params.root.walk() if names_the_length(node.path)]
    searched = [node.path for node in named if isinstance(node, Distribution)]
    paths = searched or [node.path for node in named if isinstance(node, Fixed)]
    found: dict[str, str | int] = {f"params.{path}": f"${{params.{path}}}" for path in paths}
    found = found or dict(_in_command(config.command or [])) or dict(draft.stated_epochs)
    if len(set(found.values())) > 1:
        draft.note((), f"TO DO: which of these is the length of a trial? {', '.join(found)}")
    elif paths and not _is_length(paths[0], config, draft):
        draft.note(
            (), f"TO DO: params.{paths[0]} is not always a whole number from 1 up, so it is not epochs."
        )
    elif found:
        origin, epochs = next(iter(found.items()))
        draft.put(("epochs",), epochs, was="each trial has its own length" if searched else "")
        counting = " Each line that has the metric counts as one, so raise it if the script prints more."
        draft.note((), f"epochs is taken from {origin}.{counting * bool(config.command)}", ("epochs",))


def _in_command(words: list[str]) -> Iterator[tuple[str, int]]:
    for word, following in pairwise([*words, ""]):
        name, equals, value = word.lstrip("-+").partition("=")
        value = value if equals or not word.startswith("-") else following
        if names_the_length(name) and re.fullmatch("[1-9][0-9]{0,8}", value):
            yield f"{name} in the command", int(value)


def _is_length(path: str, config: SweepConfig, draft: Draft) -> bool:
    diagnostics = Diagnostics(draft.diagnostics.home)
    try:
        longest_trial(path, config.params, config.first_trials, diagnostics)
        diagnostics.raise_errors()
    except InputError:
        return False
    return True
