"""Reads and checks space files. See `docs/space-files.md`.

It runs no user code, and imports only `space` and `system`. Start with `settings.py`, which has every key,
and then `loading.py`, which has the steps from a file to a `SweepConfig`.
"""

from tune.config.loading import load_space
from tune.config.sweep_config import SweepConfig
from tune.config.yaml.reading import read_data

__all__ = ["SweepConfig", "load_space", "read_data"]
