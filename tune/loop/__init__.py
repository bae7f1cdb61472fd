"""The built-in training loop. `docs/fit.md` is its manual, and `training.py` the place to start reading."""

from tune.loop.state import Loop
from tune.loop.training import fit, train

__all__ = ["Loop", "fit", "train"]
