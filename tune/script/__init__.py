"""The built-in trainable that runs a space's `command`. `docs/scripts.md` is its manual."""

from tune.script.running import train

__all__ = ["train"]
