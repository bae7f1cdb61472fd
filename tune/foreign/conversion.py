"""Reads another tool's file, has its converter fill a draft, and checks the result as a space."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

from tune.foreign.draft import Draft
from tune.foreign.hydra import convert_hydra
from tune.foreign.wandb import convert_wandb
from tune.space.dialects import dialect_of
from tune.space.doubts import raise_doubts
from tune.space.loading import apply_words
from tune.space.problems import Place, Problems
from tune.space.reading import read_file
from tune.space.space import build_space, needs_trials
from tune.space.substitution import substitute

# What a source may lack, with an example that also stands in for it while the rest is checked.
_NEEDED = {
    "trainable": ("train.py", "where train(params, trial) is"),
    "metric": ("val/score", "the name that trials are compared by"),
    "mode": ("min", "min or max"),
    "trials": (24, "how many trials to run"),
    "epochs": (10, "the most epochs that a trial trains"),
}


def convert_file(path: Path, words: Sequence[str] = ()) -> Draft:
    problems = Problems(Place(str(path), file=path))
    source = problems.document = read_file(path, problems.home, problems, strict=False)
    if (dialect := dialect_of(source)) is None:
        if isinstance(source, dict) and "trainable" in source:
            problems.stop((), "this is already a space file", f"Run: python -m tune.check space={path}")
        fix = "A W&B sweep has parameters and method. A Hydra config has hydra.sweeper."
        problems.stop((), "this is neither a W&B sweep nor a config of Hydra's Optuna sweeper", fix)
    draft = Draft(f"Converted from the {dialect} sweep {path.name} by python -m tune.convert.", problems)
    (convert_wandb if dialect == "W&B" else convert_hydra)(source, draft)
    apply_words(draft.document, words, problems)
    for word in words:
        draft.forget(word.partition("=")[0])
    _check(draft)
    return draft


def _check(draft: Draft) -> None:
    absent = [key for key in _NEEDED if key not in draft.document]
    missing = [key for key in absent if key != "trials" or needs_trials(draft.document)]
    for key in missing:
        example, meaning = _NEEDED[key]
        draft.note((), f"TO DO: add {key} ({meaning}), or convert with a word such as {key}={example}")
    whole = draft.problems.document = deepcopy(draft.document)
    for key in missing:
        whole.put(key, _NEEDED[key][0], draft.problems.home)
    if "epochs" in missing:
        whole["epochs"] = 10**9  # so that no warning rests on the example
    substitute(whole, draft.problems)
    space = build_space(whole, draft.problems)
    raise_doubts(space, draft.problems)
    draft.notes += [f"Warning: {warning}" for warning in draft.problems.warnings]
