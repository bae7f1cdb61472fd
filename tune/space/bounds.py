"""How large a space may be. Each bound is far above real use, and keeps a slip from taking the machine."""

FILE_BYTES = 1_000_000
DEPTH = 40
# Counted after aliases and references are expanded.
VALUES = 40_000
CHARACTERS = 5_000_000
SEARCHED_PARAMETERS = 2_000
GRID_SIZE = 1_000_000
EXTENDED_FILES = 10
# Samplers hold whole numbers as floats, which are exact up to here.
WHOLE_NUMBER = 2**53
