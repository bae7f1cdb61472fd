"""The key `config_file`: sets a trial's parameters in a copy of the script's own YAML, JSON or TOML file."""

import copy
import json
from collections.abc import Callable, Mapping
from typing import Any

import yaml

from tune.config.command import as_json
from tune.space import flatten
from tune.space.values import step_into

FORMATS = (".yaml", ".yml", ".json", ".toml")
_MERGE = "tag:yaml.org,2002:merge"


def with_params(content: bytes, suffix: str, params: Mapping[str, Any]) -> tuple[bytes, list[str]]:
    """The file with these parameters, and the dotted paths that were set. It gains no key.

    Raises:
        ValueError: The file is not of its format, or that format cannot hold a value.
    """
    document: Any
    put: Callable[[Any, str, Any], bool] = _put
    if suffix.lower() == ".json":
        document, dump = json.loads(content), lambda: as_json(document, indent=2) + "\n"
    elif suffix.lower() == ".toml":
        import tomlkit

        document, dump = tomlkit.parse(content.decode("utf-8-sig")), lambda: tomlkit.dumps(document)
    else:
        # As nodes, so that tags, anchors and the spelling of all other values stay as they are.
        try:
            document, put = yaml.compose(content, yaml.SafeLoader), _put_node
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).replace('in "<byte string>", ', "").split())) from None
        dump = lambda: yaml.serialize(document, Dumper=yaml.SafeDumper, allow_unicode=True, width=10**6)  # noqa: E731
    done = [path for path, value in flatten(params).items() if put(document, path, value)]
    return dump().encode(), done


def paths_in(content: bytes, suffix: str) -> list[str]:
    """For suggestions. It leaves out what lies in lists, and under more than a few levels."""

    def walk(node: Any, depth: int) -> list[str]:
        inner = (
            _entries(node)
            if isinstance(node, yaml.MappingNode)
            else node
            if isinstance(node, Mapping)
            else {}
        )
        below = (f"{key}.{path}" for key in inner if depth for path in walk(inner[key], depth - 1))
        return [*map(str, inner), *below]

    if suffix.lower() == ".toml":
        import tomlkit

        return walk(tomlkit.parse(content.decode("utf-8-sig")), 4)
    return walk(
        json.loads(content) if suffix.lower() == ".json" else yaml.compose(content, yaml.SafeLoader), 4
    )


def _put(container: Any, path: str, value: Any) -> bool:
    if (step := step_into(container, path)) is None:
        return False
    if step[1]:
        return _put(container[step[0]], step[1], value)
    container[step[0]] = value
    return True


def _entries(node: yaml.MappingNode) -> dict[str, yaml.Node]:
    """With those that it merges in by `<<`."""
    merged: dict[str, yaml.Node] = {}
    for source in (value for key, value in node.value if key.tag == _MERGE):
        for one in source.value if isinstance(source, yaml.SequenceNode) else [source]:
            merged = (_entries(one) if isinstance(one, yaml.MappingNode) else {}) | merged
    return merged | {
        key.value: value for key, value in node.value if key.tag != _MERGE and type(key.value) is str
    }


def _put_node(node: yaml.Node | None, path: str, value: Any, is_copy: bool = False) -> bool:
    """As an edit by hand would: aliases follow their anchor, but setting an alias leaves the anchor alone."""
    if not isinstance(node, yaml.CollectionNode):
        return False
    entries: Any = _entries(node) if isinstance(node, yaml.MappingNode) else node.value
    if (step := step_into(entries, path)) is None:
        return False
    (key, rest), child = step, entries[step[0]]
    own = [name for name, _ in node.value if name.value == key] if isinstance(key, str) else [node]
    is_alias = is_copy or not own or (child.start_mark and child.start_mark.index < own[-1].start_mark.index)
    new = yaml.SafeDumper(None).represent_data(value) if not rest else copy.copy(child) if is_alias else child  # type: ignore[arg-type]
    if rest:
        new.value = copy.copy(new.value)
        if not _put_node(new, rest, value, bool(is_alias)):
            return False
    if not is_alias and type(new) is type(child):
        vars(child).update(vars(new) | {"start_mark": child.start_mark})
    elif isinstance(key, int):
        node.value[key] = new
    elif own:
        node.value = [(name, new if name is own[-1] else old) for name, old in node.value]
    else:
        node.value = [*node.value, (yaml.ScalarNode("tag:yaml.org,2002:str", key, node.start_mark), new)]
    return True
