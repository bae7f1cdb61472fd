"""Follows Hydra's defaults lists, to read a config together with the files that it builds on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tune.config.yaml.reading import read_file
from tune.errors import InputError
from tune.space.diagnostics import Diagnostics, SourceLocation, Table

_HEADER = re.compile(r"\A(?:\s*#.*\n)*?\s*#\s*@package[ \t]+(\S+)")
_KEY = re.compile(r"(?P<words>(?:(?:override|optional) +)*)(?P<group>[^@]*)(?:@(?P<package>.*))?", re.S)
BUILT_IN_SWEEPERS = ("optuna", "basic", "ax", "nevergrad")
_MOST_FILES = 200


@dataclass(frozen=True)
class Entry:
    """One item of a defaults list. With no group, it names another file of the same folder."""

    group: str
    option: Any
    package: str | None = None
    override: bool = False
    optional: bool = False

    def __str__(self) -> str:
        return f"{self.group}: {self.option}" if self.group else str(self.option)


@dataclass
class Composition:
    """A config, merged from all of its files that could be found."""

    config: Table = field(default_factory=Table)
    # By a group's path, the option that it ends up with, and the one that an override gave it.
    choices: dict[str, Any] = field(default_factory=dict)
    overridden: dict[str, Any] = field(default_factory=dict)
    missing: list[Entry] = field(default_factory=list)


def package_header(path: Path) -> str | None:
    with path.open(errors="replace") as file:
        match = _HEADER.match(file.read(2000))
    return match[1] if match else None


def entries_of(config: Any) -> Iterator[Entry]:
    written = config.get("defaults") if isinstance(config, Table) else None
    for item in written if isinstance(written, list) else ():
        if isinstance(item, str):
            name, _, package = item.partition("@")
            yield Entry("", name, package or None)
        for key, option in item.items() if isinstance(item, dict) else ():
            parts = _KEY.fullmatch(key)
            assert parts is not None
            words = parts["words"].split()
            yield Entry(parts["group"], option, parts["package"], "override" in words, "optional" in words)


def read_config(path: Path) -> Table | None:
    """None for a file that is absent or unreadable, which must not keep the others from being converted."""
    diagnostics = Diagnostics(SourceLocation(str(path), file=path))
    try:
        config = read_file(path, diagnostics.home, diagnostics, strict=False)
    except (InputError, ValueError):
        return None
    return Table() if config is None else config if isinstance(config, Table) else None


def compose(path: Path, root: Path, selected: dict[str, str]) -> Composition:
    """The config `path` in the tree `root`, as if the groups in `selected` were given on the command line."""
    overrides: dict[str, Any] = {}
    # An override changes an earlier entry, and the file that this brings in may have overrides too.
    for _ in range(4):
        composer = _Composer(root, overrides | selected)
        composer.add_file(path, read_config(path) or Table(), (), ())
        for group, option in selected.items():
            if group not in composer.result.choices:
                composer.add_entry(Entry(f"/{group}", option), root, (), ())
        if composer.result.overridden == overrides:
            break
        overrides = composer.result.overridden
    return composer.result


class _Composer:
    def __init__(self, root: Path, chosen: dict[str, Any]) -> None:
        self.result = Composition()
        self._root, self._chosen, self._files = root, chosen, 0

    def add_file(self, path: Path, own: Table, package: tuple[str, ...], chain: tuple[Path, ...]) -> None:
        entries = list(entries_of(own))
        if Entry("", "_self_") not in entries:
            entries.append(Entry("", "_self_"))
        for entry in entries:
            if entry == Entry("", "_self_"):
                self._merge(own, package, SourceLocation(str(path), file=path))
            else:
                self.add_entry(entry, path.parent, package, (*chain, path.resolve()))

    def add_entry(
        self, entry: Entry, folder: Path, package: tuple[str, ...], chain: tuple[Path, ...]
    ) -> None:
        is_absolute = entry.group.startswith(("/", "hydra/")) or str(entry.option).startswith("/")
        folder = (self._root if is_absolute else folder) / entry.group.strip("/")
        is_inside = folder.is_relative_to(self._root)
        group = folder.relative_to(self._root).as_posix() if is_inside else entry.group
        option = entry.option
        if entry.group:
            name = f"{group}@{entry.package}" if entry.package else group
            if entry.override:
                self.result.overridden[name] = option
                if name in self.result.choices:
                    return
            option = self.result.choices[name] = self._chosen.get(name, option)
        for one in option if isinstance(option, list) else [] if option is None else [option]:
            path = folder / f"{str(one).strip('/').removesuffix('.yaml')}.yaml"
            self._files += 1
            own = read_config(path) if self._files <= _MOST_FILES else None
            if own is not None and path.resolve() not in chain:
                self.add_file(path, own, _package(entry, path, package), chain)
            elif not entry.optional and not _is_built_in(group, one):
                self.result.missing.append(Entry(entry.group, one))

    def _merge(self, own: Table, package: tuple[str, ...], place: SourceLocation) -> None:
        table = self.result.config
        for key in package:
            if not isinstance(table.get(key), Table):
                table.put(key, Table(), place)
            table = table[key]
        _lay_over(table, own, skip="defaults")


def _lay_over(table: Table, other: Table, skip: str | None = None) -> None:
    for key, value in other.items():
        if isinstance(value, Table) and key != skip:
            table.put(key, table[key] if isinstance(table.get(key), Table) else Table(), other.places[key])
            _lay_over(table[key], value)
        elif key != skip and not (value == "???" and key in table):
            table.put(key, value, other.places[key])


def _package(entry: Entry, path: Path, parent: tuple[str, ...]) -> tuple[str, ...]:
    """Where a file's keys go: by the entry's own word, else by the file's header, else by its group."""
    folders = [*entry.group.split("/"), *([] if entry.group else str(entry.option).split("/")[:-1])]
    by_group = tuple(filter(None, folders))
    by_group = by_group if by_group[:1] == ("hydra",) else (*parent, *by_group)
    if not (written := entry.package or package_header(path)) or written == "_group_":
        return by_group
    start = parent if entry.package and not written.startswith("_global_") else ()
    return (*start, *(key for key in written.split(".") if key not in ("_global_", "_here_")))


def _is_built_in(group: str, option: Any) -> bool:
    """Whether Hydra or a plug-in brings the config, so that no file is expected."""
    if option in BUILT_IN_SWEEPERS or group.endswith("sampler"):
        return True
    return group.startswith("hydra/") and group != "hydra/sweeper"
