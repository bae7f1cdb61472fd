"""Other tools' sweep files, turned into space files. See `docs/convert.md`."""

from tune.config.convert.conversion import convert_file

__all__ = ["convert_file"]
