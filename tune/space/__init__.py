"""Space files: reading them, checking them and drawing parameters from them. See `docs/space-files.md`.

A file is read (`encoding`, `reading`, `scalars`), assembled (`extending`, `overriding`, `substitution`),
checked (`settings`, `grammar`, `references`, `doubts`) and becomes a `Space`. `loading` runs those steps.
"""

from tune.space.axis import Axis
from tune.space.loading import load_space
from tune.space.parameters import Parameters
from tune.space.reading import parse_value, read_data
from tune.space.space import Space
from tune.space.values import flatten

__all__ = ["Axis", "Parameters", "Space", "flatten", "load_space", "parse_value", "read_data"]
