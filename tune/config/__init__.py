"""Space files: reading and checking them. See `docs/space-files.md`.

A file is read (`reading`), assembled (`extends`, `overrides`, `substitution`), checked (`settings`, `lint`)
and becomes a `SweepConfig`. `loading` runs those steps.
"""

from tune.config.loading import load_space
from tune.config.sweep_config import SweepConfig
from tune.config.yaml.reading import parse_value, read_data

__all__ = ["SweepConfig", "load_space", "parse_value", "read_data"]
