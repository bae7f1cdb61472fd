"""The built-in trainable that runs a space's `command`. `docs/scripts.md` is its manual.

It may import `worker` and below. Start with `running.py`.
"""

from tune.script.running import train

__all__ = ["train"]
