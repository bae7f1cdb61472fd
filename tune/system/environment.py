"""Sets environment variables, for good or for a while. None unsets one."""

import contextlib
import os
from collections.abc import Iterator, Mapping

Environment = Mapping[str, str | None]


@contextlib.contextmanager
def environment(values: Environment) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    set_environment(values)
    try:
        yield
    finally:
        set_environment(before)


def set_environment(values: Environment) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
