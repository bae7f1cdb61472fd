"""Replaces attributes of another library for a while. Only the `compat` modules use it."""

import contextlib
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def patched(owner: Any, **replacements: Any) -> Iterator[None]:
    """Raises AttributeError if the library no longer has one of them."""
    before = {name: (name in vars(owner), getattr(owner, name)) for name in replacements}
    for name, replacement in replacements.items():
        setattr(owner, name, replacement)
    try:
        yield
    finally:
        for name, (was_own, original) in before.items():
            if was_own:
                setattr(owner, name, original)
            else:
                delattr(owner, name)
