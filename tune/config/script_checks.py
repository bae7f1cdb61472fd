"""Checks a space against the files that its command names. It reads them, and runs nothing."""

import ast
import contextlib
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from tune.config import config_file
from tune.config.command import PLACEHOLDER, files_of, fill, passes
from tune.config.sweep_config import SweepConfig
from tune.config.trainable import is_file
from tune.errors import did_you_mean
from tune.space import flatten
from tune.space.diagnostics import Diagnostics, Keys, Table
from tune.space.tree import Choice, Fixed, Group, Node


def find_config_file(document: Table) -> None:
    """Like a script, one that is only beside the space file is taken there."""
    name = document.get("config_file")
    if isinstance(name, str) and not is_file(Path(name)):
        home = document.places["config_file"].file
        if home and is_file(home.parent / name):
            document["config_file"] = os.path.relpath(home.parent / name)


def check_script(config: SweepConfig, diagnostics: Diagnostics) -> None:
    if config.command and config.config_file:
        _check_config_file(config, Path(config.config_file), diagnostics)
    if config.command:
        _check_booleans(config, config.command, diagnostics)
    diagnostics.raise_errors()


def _leaves(node: Node) -> Iterator[tuple[str, Any, Keys]]:
    """Each dotted path that a trial may have, with its value if that is fixed, and where it is written."""
    if isinstance(node, Choice) or (
        isinstance(node, Group) and not node.is_list and (node.parts or not node.path)
    ):
        for child in node.children():
            yield from _leaves(child)
    elif isinstance(node, Fixed):
        fixed = {node.path: node.value} if node.path else node.value
        yield from ((path, value, node.keys) for path, value in flatten(fixed).items())
    else:
        yield node.path, 0, node.keys


def _check_config_file(config: SweepConfig, file: Path, diagnostics: Diagnostics) -> None:
    try:
        content = file.read_bytes()
        known = config_file.paths_in(config_file.with_params(content, file.suffix, {})[0], file.suffix)
    except OSError as error:
        near = did_you_mean(str(file), map(str, file.parent.glob(f"*{file.suffix}")))
        return diagnostics.error(
            ("config_file",), f"{file} cannot be read: {error.strerror}.{near}", "Give its path."
        )
    except (ValueError, RecursionError) as error:
        return diagnostics.error(("config_file",), f"{file} cannot be read: {error}", "Correct that file.")
    leaves = [*_leaves(config.params.root)]
    found = config_file.with_params(content, file.suffix, {path: 0 for path, _, _ in leaves})[1]
    referred, said = f"{config.params.to_data()} {config.written_epochs}", set()
    for path, value, keys in leaves:
        has_use = (
            passes(config.command or (), path) or config.wandb_config or f"${{params.{path}}}" in referred
        )
        if path not in found and not has_use and path not in said:
            deeper = [other for other in known if other.endswith(f".{path}")]
            near = f" Did you mean {deeper[0]}?" if deeper else did_you_mean(path, known)
            fix = f"Add it to that file, or pass it in the command as ${{params.{path}}}"
            diagnostics.error(keys, f"{file} has no {path}.{near}", fix)
            said.add(path)
        elif path in found and value is None and file.suffix.lower() == ".toml":
            diagnostics.error(keys, "TOML has no null", "Write a value that the script takes for none.")
    return None


def _check_booleans(config: SweepConfig, words: list[str], diagnostics: Diagnostics) -> None:
    false = {path: False for path, value, _ in _leaves(config.params.root) if value is False}
    placeholders = {name: "" for word in words for name in PLACEHOLDER.findall(word) if "params." not in name}
    filled = fill(words, false, placeholders) if false else []
    given = {word.removesuffix("=False") for word in filled if word.endswith("=False")}
    given |= {option for option, value in pairwise(filled) if value == "False"}
    for name in (name for name in files_of(words, Path.cwd()) if given and name.endswith(".py")):
        for option, line in _options_of_type_bool(Path(name)):
            if option in given:
                diagnostics.error(
                    ("command",),
                    f"{name}:{line} reads {option} with type=bool, to which any text is true, even False",
                    "Write '' for false and '1' for true, as in {choice: ['', '1']}. Or give the option "
                    'action="store_true", and write ${args_no_boolean_flags}',
                )


def _options_of_type_bool(script: Path) -> Iterator[tuple[str, int]]:
    with contextlib.suppress(SyntaxError, ValueError):  # the first trial will report it
        for call in ast.walk(ast.parse(script.read_bytes())):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "add_argument":
                keywords = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
                if keywords.get("type") == "bool" and "action" not in keywords:
                    yield from (
                        (str(one.value), call.lineno) for one in call.args if isinstance(one, ast.Constant)
                    )
