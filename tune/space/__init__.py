"""The search space under `params`: distributions, the parameter tree and its parser.

It imports only `system`, and no pydantic, since workers use it too. Start with `search_space.py`.
"""

from tune.space.axis import Axis
from tune.space.search_space import SearchSpace
from tune.space.values import flatten

__all__ = ["Axis", "SearchSpace", "flatten"]
