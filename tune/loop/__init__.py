"""`tune.fit`, the built-in training loop. `docs/fit.md` is its manual.

It is a trainable like any other, and may import `worker` and below. Start with `training.py`.
"""

from tune.loop.state import Loop
from tune.loop.training import fit, train

__all__ = ["Loop", "fit", "train"]
