"""Print a W&B sweep file, or a config of Hydra's Optuna sweeper, as a space file.

usage: python -m tune.convert from=FILE [key=value ...] > space.yaml

  from=FILE     the YAML or JSON file to convert
  program=FILE  the script, if the W&B sweep names none or the Hydra application is not found

Any other word sets a key of the new file. Give what the source lacks: metric=val_loss epochs=10
What cannot be carried over is said on standard error, and in a comment.
"""

import sys
from pathlib import Path

from tune.cli.arguments import Args, run_command
from tune.config.convert import convert_file


def convert(args: Args) -> int:
    source, program = Path(args.required("from", "sweep.yaml")), args.text("program")
    draft = convert_file(source, args.rest(), program)
    # YAML is UTF-8, whatever the terminal's encoding is.
    sys.stdout.buffer.write(draft.to_yaml().encode(errors="replace"))
    sys.stdout.flush()
    for note in draft.notes:
        print(note, file=sys.stderr)
    return 0


if __name__ == "__main__":
    run_command(convert, __doc__)
