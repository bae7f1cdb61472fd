"""Sets a value by its dotted path, as `key=value` words and the arguments of `tune.run` do."""

from collections.abc import Iterator
from copy import deepcopy
from difflib import get_close_matches
from typing import Any

from tune.errors import did_you_mean
from tune.space import Unclear, bounds, brief, kind_of
from tune.space.diagnostics import Diagnostics, SourceLocation, Table
from tune.space.grammar import KINDS
from tune.space.values import step_into


def override(document: Table, key: str, value: Any, place: SourceLocation, diagnostics: Diagnostics) -> None:
    """A leading + adds a parameter even though its name looks like a slip."""
    path = key.lstrip("+")
    with diagnostics.catching((path,), place):
        if "" in path.split(".") or path.count(".") > bounds.DEPTH:
            raise Unclear("this is not a dotted path", "Write, for example: params.optimizer.lr=0.1")
        if not path.startswith("params."):
            _set_setting(document, path, value, place)
        elif not _replace(document, path, value, place):
            if not key.startswith("+"):
                _refuse_slip(document, path)
            _add(document, path, value, place, forced=key.startswith("+"))


def parameter_paths(value: Any, path: str = "params") -> Iterator[str]:
    if kind_of(value) == "choice" and isinstance(value["choice"], list):
        for option in value["choice"]:
            yield from parameter_paths(option, path)
    elif isinstance(value, dict) and kind_of(value) is None:
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from parameter_paths(item, f"{path}.{key}")


def _set_setting(table: Table, path: str, value: Any, place: SourceLocation) -> None:
    *sections, last = path.split(".")
    for section in sections:
        if not isinstance(old := table.get(section), Table):
            table.put(section, Table(), place)
            if section in ("sampler", "scheduler") and isinstance(old, str):
                table[section].put("type", old, place)
        table = table[section]
    table.put(last, value, place)


def _replace(container: Any, path: str, value: Any, place: SourceLocation) -> bool:
    """Sets what already exists, in every branch that has it. Returns whether there was any."""
    kind = kind_of(container)
    if kind == "literal" and path != kind:
        return _replace(container[kind], path, value, place)
    if kind == "choice" and isinstance(container[kind], list):
        # `default` and `weights` are the choice's own, unless a branch has a parameter of that name.
        is_own = path == kind or path in KINDS[kind]
        branches = [option for option in container[kind] if not (is_own and kind_of(option))]
        if sum(_replace(branch, path, deepcopy(value), place) for branch in branches):
            return True
    step = (path, "") if kind and path in KINDS[kind] else step_into(container, path)
    if step is None:
        return False
    key, rest = step
    if rest:
        return _replace(container[key], rest, value, place)
    if isinstance(container, Table):
        container.put(key, value, place)
    else:
        container[key] = value
    return True


def _refuse_slip(document: Table, path: str) -> None:
    parent, _, name = path.rpartition(".")
    known = dict.fromkeys(parameter_paths(document.get("params")))
    siblings = [other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == parent]
    near = get_close_matches(name.lower(), siblings, n=1, cutoff=0.75)
    near += [other for other in siblings if sorted(other.lower()) == sorted(name.lower())]
    meant = [f"{parent}.{other}" for other in near]
    if parent == "params":
        meant += [other for other in known if other.endswith(f".{name}")]
    elif parent not in known:
        meant += get_close_matches(path, known, n=1, cutoff=0.9)
    if meant:
        what = f"the space has no such parameter. Did you mean {meant[0]}?"
        raise Unclear(what, f"To add it as a new parameter, write +{path}=...")


def _add(container: Any, path: str, value: Any, place: SourceLocation, forced: bool) -> None:
    kind = kind_of(container)
    if kind and path in KINDS:
        raise Unclear(
            f"this is a {kind} now", f"Replace all of it, with the value {{{path}: {brief(value)}}}"
        )
    if kind == "choice" and isinstance(container[kind], list):
        branches = [option for option in container[kind] if isinstance(option, Table)]
        if not forced or not branches:
            fix = "To add it to every branch that is a mapping, put + before the word."
            raise Unclear("no branch of the choice has this key", fix)
        for branch in branches:
            _add(branch, path, deepcopy(value), place, forced)
    elif step := step_into(container, path):
        if container[step[0]] is None and isinstance(container, Table):
            container.put(step[0], Table(), place)
        _add(container[step[0]], step[1], value, place, forced)
    elif isinstance(container, Table) and kind is None:
        _set_setting(container, path, value, place)
    else:
        nearest = did_you_mean(path, KINDS[kind]) if kind else ""
        raise Unclear(
            f"{brief(container)} has no {path} in it", nearest or "Replace the whole value instead."
        )
