"""Finds a space file, and reads it on top of the files that it extends."""

from pathlib import Path
from typing import Any

from tune.config.trainable import is_file, typed_path
from tune.config.yaml.reading import read_file
from tune.errors import did_you_mean
from tune.space import bounds
from tune.space.diagnostics import Diagnostics, SourceLocation, Table
from tune.space.grammar import MODIFIERS, kind_of
from tune.space.scalars import Unclear
from tune.space.writing import brief
from tune.system.import_path import SHIPPED_SPACES

_SUFFIXES = ("", ".yaml", ".yml", ".json")


def find_space(name: str, folder: Path, but: Path | None = None) -> Path:
    """A path from `folder`, else a name in ./search_spaces/, else a shipped space."""
    homes = [folder, Path("search_spaces"), SHIPPED_SPACES]
    for home in homes:
        for suffix in _SUFFIXES:
            path = home / typed_path(name + suffix)
            if is_file(path) and path.resolve() != but:
                return path
    known = sorted(
        {path.name for home in homes[1:] for end in _SUFFIXES[1:] for path in home.glob(f"*{end}")}
    )
    nearest = did_you_mean(name, [*known, *(path.name for path in folder.glob("*.yaml"))])
    raise Unclear(f"there is no space file {name}.{nearest}", f"Give a path, or one of: {', '.join(known)}")


def read_space(path: Path, diagnostics: Diagnostics, below: tuple[Path, ...] = ()) -> Table:
    place = SourceLocation(str(path), file=path.resolve())
    document = read_file(path, place, diagnostics)
    if not isinstance(document, Table):
        what = (
            "the file is empty" if document is None else f"expected key: value lines, got {brief(document)}"
        )
        diagnostics.stop(
            (), what, "A space file has trainable, metric, mode, trials, epochs and params.", place
        )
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
