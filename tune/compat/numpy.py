"""The one patch of NumPy."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tune.compat.patching import patched


def replacing_seed(seed: Callable[..., Any]) -> AbstractContextManager[None]:
    """Replaces `numpy.random.seed`. Nothing else tells which line of a script sets a seed."""
    return patched(np.random, seed=seed)
