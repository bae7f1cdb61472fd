"""Gives this process the packages and variables that a space names under `runtime`."""

import hashlib
import importlib
import os
import site
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from tune.config.settings import Runtime
from tune.errors import SweepError
from tune.storage.layout import cache_folder
from tune.system.redaction import redact

_LINES_OF_PIP = 8


def provide(runtime: Runtime | None) -> None:
    """Set the variables of `runtime`, install its packages if needed, and make them importable."""
    if runtime is None:
        return
    os.environ.update(runtime.env)
    if runtime.pip and (packages := str(_installed(runtime.pip))) not in sys.path:
        sys.path.insert(0, packages)
        site.addsitedir(packages)
        importlib.invalidate_caches()


def _installed(requirements: Sequence[str]) -> Path:
    """Installs once on each machine, in a layer over this environment, which stays as it is.

    Ray's own `pip` option would copy the whole environment first, and that is gigabytes with CUDA.
    """
    import venv  # here, since most commands never get this far

    from filelock import FileLock

    digest = hashlib.sha256(repr((sys.prefix, sys.version, sorted(requirements))).encode()).hexdigest()[:16]
    layer = cache_folder("packages") / digest
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(layer)}))
    with FileLock(f"{layer}.lock"):
        if not (layer / "whole").exists():
            venv.create(layer, clear=True, symlinks=True)
            # Lets pip see what is here already, so that it fetches no second torch.
            below = packages / "below.pth"
            own = (path for path in sys.path if not Path(path).is_relative_to(layer.parent))
            below.write_text("\n".join(path for path in own if path.endswith("-packages")))
            _run_pip(layer / "bin" / "python", requirements)
            below.unlink()
            (layer / "whole").touch()
    return packages


def _run_pip(python: Path, requirements: Sequence[str]) -> None:
    command = [str(python), "-m", "pip", "install", "--quiet", "--no-input", "--disable-pip-version-check"]
    done = subprocess.run([*command, "--", *requirements], capture_output=True, text=True, errors="replace")
    if done.returncode:
        output = "".join(f"\n  {line}" for line in done.stderr.strip().splitlines()[-_LINES_OF_PIP:])
        raise SweepError(redact(f"runtime.pip: {', '.join(requirements)} could not be installed.{output}"))
