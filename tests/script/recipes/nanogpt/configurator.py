# Run by exec, so that --key=value replaces the global of that name.
import sys
from ast import literal_eval

for argument in sys.argv[1:]:
    key, text = argument.removeprefix("--").split("=")
    value = text if isinstance(globals()[key], str) else literal_eval(text)
    assert type(value) is type(globals()[key]), key
    print(f"Overriding: {key} = {value}")
    globals()[key] = value
