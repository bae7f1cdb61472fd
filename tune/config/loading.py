"""From a file or a mapping, and its overrides, to a checked `Space`."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tune.config.command import choose_runner, find_program
from tune.config.extends import extend, find_space, read_space
from tune.config.length import move_distribution_to_params
from tune.config.lint import lint
from tune.config.objectives import metric_from_objectives
from tune.config.overrides import override
from tune.config.settings import folder_name, is_import_path
from tune.config.substitution import substitute
from tune.config.sweep_config import SweepConfig, build_space
from tune.config.trainable import find_trainable
from tune.config.yaml.from_python import from_python
from tune.config.yaml.reading import read
from tune.errors import InputError
from tune.space.diagnostics import Diagnostics, Keys, SourceLocation, Table, Unreadable
from tune.space.scalars import Unclear
from tune.space.values import MISSING, look_up

_COMMAND_LINE = SourceLocation("command line")


def load_space(
    source: str | Path | Mapping[str, Any],
    words: Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> SweepConfig:
    """Reads a space, then applies `key=yaml` words and `overrides`. Raises InputError with all problems."""
    document, diagnostics = _open(source)
    diagnostics.document = document
    document.pop("$schema", None)  # how a JSON file names its schema for editors
    move_distribution_to_params(document, diagnostics)  # so that an override of params.epochs finds it
    apply_words(document, words, diagnostics)
    for key, value in (overrides or {}).items():
        place = SourceLocation("overrides")
        override(
            document, key, from_python(value, place, diagnostics, tuple(key.split("."))), place, diagnostics
        )
    if "name" not in document:
        stem = Path(diagnostics.home.origin).stem if diagnostics.home.file else "sweep"
        document.put("name", folder_name(stem), diagnostics.home)
    choose_runner(document, diagnostics)
    metric_from_objectives(document, diagnostics)  # first, so that ${metric} refers to it
    substitute(document, diagnostics)
    find_program(document, diagnostics)
    _find_trainable(document, diagnostics)
    _find_plugins(document, diagnostics)
    config = build_space(document, diagnostics)
    lint(config, diagnostics)
    return config.model_copy(update={"source": diagnostics.home.file, "warnings": diagnostics.warnings})


def apply_words(document: Table, words: Sequence[str], diagnostics: Diagnostics) -> None:
    for word in words:
        key, _, text = word.partition("=")
        keys = tuple(key.lstrip("+").split("."))
        value = read(text, _COMMAND_LINE, diagnostics, keys)
        if value is None and text.strip().lower() not in ("null", "~"):
            fix = f"Write the value right after {key}=, with no space. For no value, write {key}=null"
            diagnostics.error(keys, "there is no value", fix, _COMMAND_LINE)
        elif key == "extends":
            diagnostics.error(keys, "this cannot be overridden", "Write it in the space file.", _COMMAND_LINE)
        else:
            override(document, key, value, _COMMAND_LINE, diagnostics)


def _open(source: str | Path | Mapping[str, Any]) -> tuple[Table, Diagnostics]:
    if isinstance(source, Mapping):
        diagnostics = Diagnostics(SourceLocation("space"))
        return extend(from_python(source, diagnostics.home, diagnostics), diagnostics), diagnostics
    try:
        path = find_space(str(source), Path())
    except Unclear as unclear:
        raise InputError("space: {}\n  {}".format(*unclear.args)) from None
    diagnostics = Diagnostics(SourceLocation(str(path), file=path.resolve()))
    document = read_space(path, diagnostics)
    if dialect := dialect_of(document):
        raise InputError(
            f"{path}: this is a {dialect} sweep file, not a space file\n"
            f"  Convert it: python -m tune.convert from={shlex.quote(str(path))} > space.yaml"
        )
    return document, diagnostics


def _find_plugins(document: Table, diagnostics: Diagnostics) -> None:
    """Makes the path of each plug-in's file absolute. Nothing is imported."""
    holders: list[tuple[Keys, Any, Any]] = [((key,), document, key) for key in ("sampler", "scheduler")]
    if isinstance(callbacks := document.get("callbacks"), list):
        holders += [(("callbacks", index), callbacks, index) for index in range(len(callbacks))]
    for keys, holder, key in holders:
        if isinstance(entry := holder.get(key) if holder is document else holder[key], Table):
            keys, holder, key, entry = (*keys, "type"), entry, "type", entry.get("type")
        if isinstance(entry, str) and is_import_path(entry) and ".py:" in entry:
            file = diagnostics.place(keys).file
            try:
                holder[key] = find_trainable(entry, file.parent if file else Path())
            except Unclear as unclear:
                diagnostics.error(keys, *unclear.args)


def _find_trainable(document: Table, diagnostics: Diagnostics) -> None:
    if isinstance(written := document.get("trainable"), str) and written:
        file = document.places["trainable"].file
        try:
            document["trainable"] = find_trainable(written, file.parent if file else Path())
        except Unclear as unclear:
            diagnostics.error(("trainable",), *unclear.args)
            document["trainable"] = Unreadable()


def dialect_of(data: Any) -> Literal["W&B", "Hydra"] | None:
    if not isinstance(data, dict) or "trainable" in data:
        return None
    if look_up(data, "hydra.sweeper") is not MISSING or "sweeper" in data:
        return "Hydra"
    if "optuna_sweeper" in str(data.get("_target_")) or {"direction", "n_trials"} <= data.keys():
        return "Hydra"
    if "parameters" in data and not data.keys() & {"params", "mode", "extends"}:
        return "W&B"
    return None
