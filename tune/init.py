"""Writes a small working train.py and space.yaml into the current folder. It never overwrites.

python -m tune.init
"""

from importlib.resources import files
from pathlib import Path

from tune.cli.arguments import Args, run_command
from tune.errors import InputError
from tune.system.invocation import as_typed

_FILES = ("train.py", "space.yaml")
_NEXT = """Wrote train.py and space.yaml. Next:
  python -m tune.check space=space.yaml   the plan
  python -m tune.train space=space.yaml   one run
  python -m tune.sweep space=space.yaml   the sweep"""


def init(args: Args) -> int:
    if given := args.rest():
        raise InputError(f"{given[0]}: tune.init takes no words. It writes into the current folder.")
    if taken := [name for name in _FILES if Path(name).exists() or Path(name).is_symlink()]:
        raise InputError(
            f"This folder already has {' and '.join(taken)}, so nothing was written. Use another."
        )
    try:
        for name in _FILES:
            with Path(name).open("xb") as file:
                file.write(files("tune.cli.starter").joinpath(name).read_bytes())
    except OSError as error:
        raise InputError(f"{Path.cwd() / name} cannot be written: {error.strerror}.") from None
    print(as_typed(_NEXT))
    return 0


if __name__ == "__main__":
    run_command(init, __doc__)
