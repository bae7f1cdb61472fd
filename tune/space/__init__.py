"""The search space under `params`: distributions, the parameter tree and its parser."""

from tune.space.axis import Axis
from tune.space.search_space import SearchSpace
from tune.space.values import flatten

__all__ = ["Axis", "SearchSpace", "flatten"]
