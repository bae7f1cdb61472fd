"""Turns other tools' sweep files into space files. See `docs/convert.md`. Start with `conversion.py`."""

from tune.config.convert.conversion import convert_file

__all__ = ["convert_file"]
