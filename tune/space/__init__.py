"""The search space under `params`: distributions, the parameter tree and its parser.

It imports only `system`, and no pydantic, since workers use it too. Start with `search_space.py`.
"""

from tune.space.axis import Axis
from tune.space.grammar import kind_of
from tune.space.scalars import Unclear
from tune.space.search_space import SearchSpace
from tune.space.values import MISSING, flatten, identity, is_number, look_up, plain
from tune.space.writing import brief, inline, to_yaml

__all__ = [
    "MISSING",
    "Axis",
    "SearchSpace",
    "Unclear",
    "brief",
    "flatten",
    "identity",
    "inline",
    "is_number",
    "kind_of",
    "look_up",
    "plain",
    "to_yaml",
]
