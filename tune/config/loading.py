"""From a file or a mapping, the files that it extends and its overrides, to a checked `SweepConfig`."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tune.config.command import choose_runner, find_program
from tune.config.length import move_distribution_to_params
from tune.config.lint import lint
from tune.config.objectives import metric_from_objectives
from tune.config.overrides import override
from tune.config.script_checks import check_script, find_config_file
from tune.config.settings import folder_name, is_import_path
from tune.config.substitution import substitute
from tune.config.sweep_config import SweepConfig, build_space
from tune.config.trainable import find_trainable, is_file, typed_path
from tune.config.yaml.from_python import from_python
from tune.config.yaml.reading import read, read_file
from tune.errors import InputError, did_you_mean
from tune.space import MISSING, Unclear, bounds, brief, kind_of, look_up
from tune.space.diagnostics import Diagnostics, Keys, SourceLocation, Table, Unreadable
from tune.space.grammar import MODIFIERS
from tune.system.import_path import SHIPPED_SPACES
from tune.system.redaction import hide

_COMMAND_LINE = SourceLocation("command line")
_SUFFIXES = ("", ".yaml", ".yml", ".json")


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
        node = from_python(value, place, diagnostics, tuple(key.split(".")))
        override(document, key, node, place, diagnostics)
    if isinstance(rules := document.get("require"), list) and len(rules) > bounds.RULES:
        what = f"these {len(rules):,} rules are past the limit of {bounds.RULES}"
        diagnostics.stop(("require",), what, "Refuse the rest in the trainable, with trial.reject.")
    if "name" not in document:
        stem = Path(diagnostics.home.origin).stem if diagnostics.home.file else "sweep"
        document.put("name", folder_name(stem), diagnostics.home)
    choose_runner(document, diagnostics)
    metric_from_objectives(document, diagnostics)  # first, so that ${metric} refers to it
    substitute(document, diagnostics)
    find_program(document, diagnostics)
    find_config_file(document)
    _find_trainable(document, diagnostics)
    _find_plugins(document, diagnostics)
    config = build_space(document, diagnostics)
    hide(config.credentials)
    check_script(config, diagnostics)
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
            with diagnostics.catching(keys):
                holder[key] = find_trainable(entry, file.parent if file else Path())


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


def find_space(name: str, folder: Path, but: Path | None = None) -> Path:
    """A path from `folder`, else a name in ./search_spaces/, else a shipped space."""
    homes = [folder, Path("search_spaces"), SHIPPED_SPACES]
    for home in homes:
        for suffix in _SUFFIXES:
            path = home / typed_path(name + suffix)
            if is_file(path) and path.resolve() != but:
                return path
    files = (path for home in homes[1:] for end in _SUFFIXES[1:] for path in home.glob(f"*{end}"))
    known = sorted({path.name for path in files})
    nearest = did_you_mean(name, [*known, *(path.name for path in folder.glob("*.yaml"))])
    raise Unclear(f"there is no space file {name}.{nearest}", f"Give a path, or one of: {', '.join(known)}")


def read_space(path: Path, diagnostics: Diagnostics, below: tuple[Path, ...] = ()) -> Table:
    place = SourceLocation(str(path), file=path.resolve())
    document = read_file(path, place, diagnostics)
    if not isinstance(document, Table):
        what = (
            "the file is empty" if document is None else f"expected key: value lines, got {brief(document)}"
        )
        fix = "A space file has trainable, metric, mode, trials, epochs and params."
        diagnostics.stop((), what, fix, place)
    return extend(document, diagnostics, (*below, path.resolve()))


def extend(document: Table, diagnostics: Diagnostics, below: tuple[Path, ...] = ()) -> Table:
    if "extends" not in document:
        return document
    name, place = document.pop("extends"), document.places["extends"]
    try:
        if not isinstance(name, str) or not name:
            raise Unclear(f"expected one file, got {brief(name)}", "Write, for example: extends: base.yaml")
        path = _find_base(name, place.file)
        if path.resolve() in below:
            loop = " -> ".join(file.name for file in (*below, path))
            raise Unclear(f"these files extend each other: {loop}", "Remove one extends.")
        if len(below) > bounds.EXTENDED_FILES:
            raise Unclear(f"past the limit of {bounds.EXTENDED_FILES} extended files", "Merge some of them.")
    except Unclear as unclear:
        diagnostics.stop(("extends",), unclear.args[0], unclear.args[1], place)
    base = read_space(path, diagnostics, below)
    _merge(base, document)
    return base


def _find_base(name: str, child: Path | None) -> Path:
    folder = child.parent if child else Path()
    if folder.is_relative_to(Path.cwd()):
        folder = folder.relative_to(Path.cwd())  # shorter in messages
    try:
        # So that a user's own lr.yaml can extend the shipped lr.yaml.
        return find_space(name, folder, but=child)
    except Unclear:
        return find_space(name, folder)


def _merge(base: Table, child: Table) -> None:
    for key, value in child.items():
        if _merges(base.get(key), value):
            _merge(base[key], value)
        else:
            base.put(key, value, child.places[key])


def _merges(old: Any, new: Any) -> bool:
    if not (isinstance(old, Table) and isinstance(new, Table)) or kind_of(new):
        return False
    if kind_of(old):
        return bool(new) and new.keys() <= MODIFIERS
    # The arguments of one type of optimizer or sampler are not those of another.
    return "type" not in old or new.get("type", old["type"]) == old["type"]
