"""Python's hash seed decides the order of a set of strings, and so a label map that is made from one.

A sweep records one seed, and every process that runs its trainable is started with it.
"""

import os
import sys

from tune.system.invocation import PROGRAM, own_command

VARIABLE = "PYTHONHASHSEED"


def own_hash_seed() -> int | None:
    """That of this process. None if Python has drawn one at random."""
    return _OWN


def chosen_hash_seed() -> int:
    """For a new sweep: the user's, or else 0. A constant, so that a single run matches any sweep."""
    return _OWN or 0


def restart_with_hash_seed() -> None:
    """Replaces this process by the same command under a fixed seed, unless it has one.

    A command that runs inside another program, such as a debugger, is left as it is.
    """
    words = own_command()
    is_ours = words[0] == PROGRAM or ("-m" in words and words[words.index("-m") + 1].startswith("tune."))
    if _OWN is None and is_ours:
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {VARIABLE: "0"})


# Read once, since many scripts set the variable, where it no longer has an effect.
_OWN = int(text) if (text := os.environ.get(VARIABLE, "")).isdigit() else None
