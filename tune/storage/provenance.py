"""Takes note of the command, the code and the packages that a launch runs with."""

import ast
import hashlib
import importlib.metadata
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from tune.config import SweepConfig
from tune.config.command import files_of
from tune.storage.header import Git, Launch
from tune.system.invocation import own_command
from tune.system.redaction import redact, redact_uri


def describe_launch(
    config: SweepConfig, workdir: Path, mlflow_uri: str | None, slurm_job: str | None
) -> Launch:
    return Launch(
        time=time.time(),
        command=describe_command(),
        workdir=workdir,
        git=describe_git(workdir),
        python=platform.python_version(),
        packages=describe_packages(),
        code=code_of(config, workdir),
        mlflow_uri=mlflow_uri and redact_uri(mlflow_uri),
        slurm_job=slurm_job,
    )


def describe_command() -> str:
    return shlex.join(redact(redact_uri(word)) for word in own_command())


def describe_git(workdir: Path) -> Git | None:
    def git(*words: str) -> str:
        command = ["git", "--no-optional-locks", *words]
        done = subprocess.run(command, cwd=workdir, capture_output=True, check=True, timeout=10)
        return done.stdout.decode()

    try:
        # Results are untracked files too, so of those only code and spaces count.
        changed = git("status", "--porcelain", "--untracked-files=no")
        new = git("ls-files", "--others", "--exclude-standard", "--", "*.py", ":(glob)*.yaml")
        return Git(commit=git("rev-parse", "HEAD").strip(), dirty=bool(changed or new))
    except (OSError, subprocess.SubprocessError):
        return None


def describe_packages() -> dict[str, str]:
    """The version of each package. Of two with one name, that is the one which an import finds."""
    versions: dict[str, str] = {}
    for folder in filter(Path.exists, map(Path, reversed(sys.path))):
        versions |= _packages_in(folder.absolute(), folder.stat().st_mtime_ns)
    return dict(sorted(versions.items()))


@lru_cache
def _packages_in(folder: Path, _changed_at: int) -> dict[str, str]:
    """Installing a package changes the folder's time, so the folder is then read again."""
    versions = {}
    for package in importlib.metadata.distributions(path=[str(folder)]):
        # Only the top of the file: parsing every package's whole description takes half a second.
        top = (package.read_text("METADATA") or package.read_text("PKG-INFO") or "")[:2000]
        fields = dict(reversed(re.findall(r"^(Name|Version): (\S+)", top, re.MULTILINE)))
        if len(fields) == 2:
            versions[fields["Name"].lower()] = fields["Version"]
    return versions


def code_of(config: SweepConfig, workdir: Path) -> dict[str, str]:
    """A digest of each of the user's files that a trial runs."""
    files = code_files(config, workdir).items()
    return {name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for name, path in files}


def code_files(config: SweepConfig, workdir: Path) -> dict[str, Path]:
    if not (words := config.command):
        return _code(config.trainable, workdir)
    files = _code(words[2], workdir) if words[1:2] == ["-m"] and words[2:] else {}
    for name in files_of(words, workdir):
        files |= _code(str(workdir / name), workdir) if name.endswith(".py") else {name: workdir / name}
    if config.config_file and (workdir / config.config_file).is_file():
        files[config.config_file] = workdir / config.config_file
    return files


def _code(trainable: str, workdir: Path) -> dict[str, Path]:
    """Follows imports through the user's own files, without running them."""
    target = re.sub(r":\w+$", "", trainable)
    if target.endswith(".py"):
        roots, pending = [Path(target).parent, workdir], [(Path(target).stem, Path(target))]
    else:
        roots, pending = [workdir], list(_find(target, [workdir, *map(Path, sys.path)]))[:1]
    files: dict[str, Path] = {}
    while pending:
        module, path = pending.pop()
        name = f"{module.replace('.', '/')}.py"
        if name not in files and path.is_file():
            files[name] = path
            pending += [
                found for other in _imports(path.read_bytes(), module) for found in _find(other, roots)
            ]
    return dict(sorted(files.items()))


def _find(module: str, roots: list[Path]) -> Iterator[tuple[str, Path]]:
    for root in roots:
        stem = root.joinpath(*module.split("."))
        for name, path in (module, Path(f"{stem}.py")), (f"{module}.__init__", stem / "__init__.py"):
            if path.is_file():
                yield name, path


@lru_cache(maxsize=1000)
def _imports(source: bytes, module: str) -> tuple[str, ...]:
    """The names that may be modules which this one imports, apart from ours."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return ()  # the first trial will report it
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = module.split(".")[: -node.level] if node.level else []
            base = [*package, *filter(None, [node.module])]
            names += [".".join(base), *(".".join([*base, alias.name]) for alias in node.names)]
    return tuple(name for name in names if name and name.partition(".")[0] != "tune")
