"""Selects which of a project's files are sent to a cluster."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from tune.errors import InputError
from tune.storage.layout import HEAD_RESULTS, SweepFolder

# Files other than Python that are together past either of these count as data.
DATA_BYTES, DATA_FILES = 10_000_000, 1000
MOST_BYTES = 100_000_000
# Hidden files and keys are where credentials live.
PRIVATE = [".*", "*.pem", "*.key", "id_rsa", "id_ecdsa", "id_ed25519"]
_GENERATED = ["__pycache__/", "mlflow.db*", "mlruns/", "mlartifacts/", f"{HEAD_RESULTS}/"]
_NEVER = GitIgnoreSpec.from_lines(PRIVATE + _GENERATED)

# Each .gitignore that applies, outermost first, with its folder.
IgnoreRules = tuple[tuple[Path, GitIgnoreSpec], ...]


@dataclass
class Selection:
    """The files under `root` that are sent, and those that are left out."""

    root: Path
    files: list[Path] = field(default_factory=list)
    size: int = 0
    left_out: list[Path] = field(default_factory=list)
    # Names for what was left out only because of its size, which the user may not expect.
    data: list[str] = field(default_factory=list)


def select(root: Path) -> Selection:
    selection = Selection(root)
    _add_folder(selection, root, _rules_above(root))
    return selection


def _add_folder(selection: Selection, folder: Path, rules: IgnoreRules) -> None:
    rules, by_suffix = _with_rules_of(folder, rules), defaultdict(list)
    for path in _entries(folder):
        if _is_excluded(path, rules):
            selection.left_out.append(path)
        elif path.is_file():
            by_suffix[path.suffix].append(path)
        elif _is_data(path, rules):
            selection.left_out.append(path)
            selection.data.append(f"{path.relative_to(selection.root)}/")
        else:
            _add_folder(selection, path, rules)
    # Files of one suffix are all sent or all left out: half of a data set would train without an error.
    for suffix, paths in by_suffix.items():
        size = sum(path.stat().st_size for path in paths)
        if suffix != ".py" and (size > DATA_BYTES or len(paths) > DATA_FILES):
            named = paths[0] if len(paths) == 1 else folder / f"*{suffix}"
            selection.left_out += paths
            selection.data.append(str(named.relative_to(selection.root)))
        else:
            selection.files += paths
            selection.size += size
    if selection.size > MOST_BYTES:
        raise InputError(
            f"{selection.root} has more than {MOST_BYTES // 10**6} MB to send to the cluster's nodes.\n"
            "  Run from your project's own folder, or list what trials do not need in its .gitignore"
        )


def _is_data(folder: Path, rules: IgnoreRules) -> bool:
    """Whether a folder is too large to send and has no Python file.

    It stops at the limit, so that a million images cost no more than a thousand.
    """
    size = 0
    for count, path in enumerate(_shallowest_first(folder, rules), 1):
        if path.suffix == ".py":
            return False
        size += path.stat().st_size
        if size > DATA_BYTES or count > DATA_FILES:
            return True
    return False


def _shallowest_first(top: Path, rules: IgnoreRules) -> Iterator[Path]:
    pending = deque([(top, rules)])
    while pending:
        folder, rules = pending.popleft()
        rules = _with_rules_of(folder, rules)
        for path in sorted(_entries(folder), key=lambda path: path.suffix != ".py"):
            if _is_excluded(path, rules):
                continue
            if path.is_file():
                yield path
            else:
                pending.append((path, rules))


def _is_excluded(path: Path, rules: IgnoreRules) -> bool:
    try:
        slash = "/" if path.is_dir() else ""
        if slash and (path.is_symlink() or is_sweep_or_environment(path)):
            return True
        if not (slash or path.is_file()) or _NEVER.match_file(path.name + slash):
            return True
    except PermissionError:
        return True
    for folder, spec in reversed(rules):
        if (ignored := spec.check_file(f"{path.relative_to(folder)}{slash}").include) is not None:
            return ignored
    return False


def is_sweep_or_environment(folder: Path) -> bool:
    marks = SweepFolder(folder).journal, folder / "pyvenv.cfg", folder / "conda-meta"
    return any(mark.exists() for mark in marks)


def _entries(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except PermissionError:
        return []


def _rules_above(root: Path) -> IgnoreRules:
    lineage = [root, *root.parents]
    top = next((index for index, folder in enumerate(lineage) if (folder / ".git").exists()), 0)
    rules: IgnoreRules = ()
    for folder in reversed(lineage[1 : top + 1]):
        rules = _with_rules_of(folder, rules)
    # If the project is itself in an ignored folder, that repository's rules do not apply to it.
    if any(_is_excluded(folder, rules[: top - index]) for index, folder in enumerate(lineage[:top])):
        return ()
    return rules


def _with_rules_of(folder: Path, rules: IgnoreRules) -> IgnoreRules:
    file = folder / ".gitignore"
    lines = file.read_text(errors="replace").splitlines() if file.is_file() else []
    return (*rules, (folder, GitIgnoreSpec.from_lines(lines)))
