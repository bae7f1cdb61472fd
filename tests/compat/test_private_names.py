"""Patches of other libraries, and their private names, are only in the `compat` modules."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = sorted([*ROOT.glob("tune/**/*.py"), *ROOT.glob("trainables/*.py")])
# Python documents these, despite the underscore.
DOCUMENTED = {"_exit", "_getframe", "_make", "_replace", "_asdict", "_fields"}
# Python means these to be set.
SETTABLE = {"sys.argv", "sys.path", "sys.stdout", "sys.stderr", "sys.excepthook"}
TEXT_METHODS = {"startswith", "endswith", "removeprefix", "removesuffix", "replace"}


def is_compat(path):
    return path.parent.name == "compat" or path.stem.endswith("compat")


def is_private(name):
    return bool(re.fullmatch(r"_[A-Za-z]\w*(?<!_)|__ray_\w+", name)) and name not in DOCUMENTED


def imports(node):
    """Each name that the statement binds, with the dotted path of what it imports."""
    if isinstance(node, ast.Import):
        return [(alias.asname or alias.name.partition(".")[0], alias.name) for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [(alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names]
    return []


def own_names(source):
    """The private classes, functions and attributes that the source defines."""
    return set(re.findall(r"(?:\bself\.|\bdef |\bclass )(_\w+)", source))


def root(node):
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", None)


def breaches(source, ours=frozenset()):
    nodes, ours = list(ast.walk(ast.parse(source))), ours | own_names(source)
    imported = [pair for node in nodes for pair in imports(node)]
    libraries = {name for name, path in imported if not path.startswith(("tune.", "trainables."))}
    found = [
        path
        for _, path in imported
        if path == "tune.compat.patching.patched"
        or (not path.startswith("tune.") and any(map(is_private, path.split("."))))
    ]
    plain_text = set()
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            plain_text.update(node.values)
        elif isinstance(node, ast.Call):
            if getattr(node.func, "attr", None) in TEXT_METHODS:
                plain_text.update(part for argument in node.args for part in ast.walk(argument))
            elif root(node.func) in ("setattr", "delattr") and root(node.args[0]) in libraries:
                found.append(ast.unparse(node))
        elif isinstance(node, ast.Attribute):
            is_set = not isinstance(node.ctx, ast.Load) and ast.unparse(node) not in SETTABLE
            is_theirs = root(node) in libraries
            if (is_set and is_theirs) or (is_private(node.attr) and (is_theirs or node.attr not in ours)):
                found.append(ast.unparse(node))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in plain_text:
            parts = node.value.split(".") if re.fullmatch(r"[\w.]+", node.value) else []
            found += [node.value for part in parts if is_private(part) and part not in ours]
    return found


def test_no_private_name_or_patch_of_a_library_is_outside_the_compat_modules():
    sources = {path: path.read_text() for path in SOURCES if not is_compat(path)}
    ours = {name for source in sources.values() for name in own_names(source)}
    found = {str(path.relative_to(ROOT)): breaches(source, ours) for path, source in sources.items()}
    assert {path: uses for path, uses in found.items() if uses} == {}


def test_the_product_does_not_use_mock():
    for path in SOURCES:
        modules = [module for node in ast.walk(ast.parse(path.read_text())) for _, module in imports(node)]
        assert not [module for module in modules if module.split(".")[0] in ("unittest", "mock")], path


@pytest.mark.parametrize(
    "source",
    [
        "parser._actions",
        "self._trainer._load_from_checkpoint = None",
        "import torch._dynamo",
        "from torch.nn.modules.batchnorm import _BatchNorm",
        "getattr(model, '_orig_mod')",
        "import_module('ray._private.worker')",
        "actor.__ray_call__.remote()",
        "import torch\ntorch.save = print",
        "import torch.distributed as dist\nsetattr(dist, 'barrier', print)",
        "from tune.compat.patching import patched",
    ],
)
def test_the_search_finds(source):
    assert breaches(source)
