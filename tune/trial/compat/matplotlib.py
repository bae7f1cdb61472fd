"""Reads and writes Matplotlib's settings past their own class. It is never imported here."""

import sys
from collections.abc import Callable


def save_state() -> Callable[[], None]:
    """Returns a function that closes the figures opened since, and puts the settings back."""
    loaded, open_before = sys.modules.get("matplotlib"), _figures()
    # As a plain dict, since asking for the backend would choose one.
    settings = loaded and dict(dict.items(loaded.rcParams))

    def restore() -> None:
        for number in _figures() - open_before:
            sys.modules["matplotlib.pyplot"].close(number)
        if matplotlib := sys.modules.get("matplotlib"):
            before = settings or dict(dict.items(matplotlib.rcParamsOrig))
            dict.update(matplotlib.rcParams, {key: before[key] for key in before.keys() - {"backend"}})

    return restore


def _figures() -> set[int]:
    return set(pyplot.get_fignums()) if (pyplot := sys.modules.get("matplotlib.pyplot")) else set()
