"""One YAML value, read by the rules of space files."""

from tune.config.yaml.reading import read
from tune.space.diagnostics import Diagnostics, SourceLocation
from tune.space.values import plain


def parse_value(text):
    diagnostics = Diagnostics(SourceLocation(repr(text[:60])))
    data = read(text, diagnostics.home, diagnostics)
    diagnostics.raise_errors()
    return plain(data)
