"""Finds the Hydra application that a config belongs to, and writes the command that runs it once."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tune.config.convert.hydra_defaults import Composition, compose, entries_of, package_header, read_config
from tune.space import MISSING, look_up

_LEVELS_UP, _MOST_SCRIPTS = 4, 500
_USUAL_ROOTS = ("conf", "config", "configs", "cfg", "cfgs")


@dataclass(frozen=True)
class Application:
    """A script with `@hydra.main`, and how it comes to read the sweep's file."""

    # The sweep's file, and the top of the config tree that holds it.
    file: Path
    root: Path
    script: Path | None = None
    # The config that the script starts from. None where the script does not say.
    primary: Path | None = None

    @property
    def group(self) -> str:
        """The config group of which the sweep's file is an option, or nothing if it is a whole config."""
        folder = "/".join(self.file.parent.relative_to(self.root).parts)
        if self._is_primary or not folder:
            return ""
        if f"{folder}@_global_" in self._groups:
            return f"{folder}@_global_"
        # With no header, an option's keys would go under its group's name, and not reach Hydra.
        return folder if folder.startswith("hydra/") or package_header(self.file) else ""

    @property
    def is_partial(self) -> bool:
        """Whether the file is laid over a config that was not found."""
        return self.primary is None and package_header(self.file) == "_global_"

    @property
    def lists_group(self) -> bool:
        """Whether the primary config is the sweep's file, or has a place for it."""
        return self._is_primary or self.group in self._groups

    @property
    def _groups(self) -> set[str]:
        entries = entries_of(self.primary and read_config(self.primary))
        return {"@".join(filter(None, [e.group.strip("/"), e.package])) for e in entries if e.group}

    @property
    def _is_primary(self) -> bool:
        return self.primary is not None and self.primary.resolve() == self.file.resolve()

    def compose(self) -> Composition:
        if self.primary and self.group:
            return compose(self.primary, self.root, {self.group: self.file.stem})
        return compose(self.file, self.root if self.group or self._is_primary else self.file.parent, {})

    def command(self, composed: Composition) -> list[str]:
        """The words up to the parameters."""
        assert self.script is not None
        words = ["python", str(self.script)]
        if not self.group and not self._is_primary:
            if self.file.parent != self.root or self.primary is None:
                words.append(f"--config-path={os.path.relpath(self.file.parent, self.script.parent)}")
            words.append(f"--config-name={self.file.stem}")
        elif self.group and not self.group.startswith("hydra/"):
            sign = "" if self.lists_group or not self.primary else "+"
            words.append(f"{sign}{self.group}={self.file.stem}")
        if not needs_plugin(composed):
            words.append("~hydra/sweeper")
        # Otherwise each trial would start the whole sweep again.
        if look_up(composed.config, "hydra.mode") is not MISSING or composed.missing or self.is_partial:
            words.append("hydra.mode=RUN")
        # Hydra names its folder by the second, which trials that start together would share.
        return [*words, "hydra.run.dir='${trial.folder}'"]


def needs_plugin(composed: Composition) -> bool:
    """Hydra refuses to leave the sweeper out while a defaults list picks its sampler."""
    return "hydra/sweeper/sampler" in composed.overridden


def find_application(file: Path, program: str | None) -> Application:
    """`program` is the script, if the user has named it. Otherwise those near the file are read."""
    scripts = [Path(program)] if program else islice(_scripts_near(file), _MOST_SCRIPTS)
    found = [application for script in scripts for application in _applications(script, file)]
    found = [one for one in found if one.lists_group] or found
    found = [one for one in found if one.script and "train" in one.script.stem] or found
    if len(found) == 1:
        return found[0]
    file = _shortened(file)
    roots = [folder for folder in file.parents[:_LEVELS_UP] if folder.name in _USUAL_ROOTS]
    is_option = package_header(file) == "_global_" and len(file.parents) > 1
    root = next(iter(roots), file.parents[is_option])
    return Application(file, root, Path(program) if program else None)


def _scripts_near(file: Path) -> Iterator[Path]:
    """Up to the top of the project, and not above the current folder."""
    seen: set[Path] = set()
    for folder in file.resolve().parents[:_LEVELS_UP]:
        for pattern in ("*.py", "[!.]*/*.py", "src/*/*.py"):
            yield from (new := sorted(set(folder.glob(pattern)) - seen))
            seen.update(new)
        if folder == Path.cwd().resolve() or (folder / ".git").exists():
            return


def _applications(script: Path, file: Path) -> Iterator[Application]:
    """The script is read, never run."""
    try:
        text = script.read_bytes()
        nodes = ast.walk(ast.parse(text)) if b"config_path" in text else iter(())
    except (OSError, SyntaxError, ValueError):
        return
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        given = {word.arg: word.value.value for word in call.keywords if isinstance(word.value, ast.Constant)}
        if ast.unparse(call.func) not in ("hydra.main", "main") or not given.get("config_path"):
            continue
        root = (script.parent / str(given["config_path"])).resolve()
        primary = root / f"{str(given.get('config_name')).removesuffix('.yaml')}.yaml"
        if file.resolve().is_relative_to(root):
            inside, root = file.resolve().relative_to(root), _shortened(root)
            known = _shortened(primary) if primary.is_file() else None
            yield Application(root / inside, root, _shortened(script), known)


def _shortened(path: Path) -> Path:
    return Path(os.path.relpath(path)) if path.resolve().is_relative_to(Path.cwd()) else path.resolve()
