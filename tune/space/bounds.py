"""Limits on the size of a space. Each is far above real use, and keeps a typo from exhausting the machine."""

FILE_BYTES = 1_000_000
DEPTH = 40
# Counted after aliases and references are expanded.
VALUES = 40_000
CHARACTERS = 5_000_000
SEARCHED_PARAMETERS = 2_000
GRID_SIZE = 1_000_000
RULES = 500
EXTENDED_FILES = 10
# Samplers hold whole numbers as floats, which are exact up to here.
WHOLE_NUMBER = 2**53
