"""Check a space file, and show what a sweep of it would do.

usage: python -m tune.check space=FILE [key=value ...]

  space=FILE    a path, a name in ./search_spaces/, or a shipped space such as lr.yaml
  sweep=FOLDER  in place of that, the space of a sweep, or of the last
  samples=N     how many sample trials to show (5)
  json=true     print only a JSON list of the samples' params
  run=true      also train one epoch on each branch, here, test a resume, and estimate the sweep's time
  schema=true   print only the JSON Schema of space files, for editors

Any other word overrides a key of the space file: trials=50 'params.lr={loguniform: [1e-5, 1e-2]}'
Exit code: 0 the space is valid, 1 the trainable failed under run=true, 2 bad input.
"""

import json
import sys

from tune.check.dry_run import dry_run_branches
from tune.check.plan import describe, draw_trial
from tune.cli.arguments import Args, run_command
from tune.config import load_space
from tune.config.schema import schema_text
from tune.errors import InputError
from tune.system.redaction import redact


def check(args: Args) -> int:
    if args.flag("schema"):
        args.refuse_rest()
        print(schema_text(), end="")
        return 0
    if sweep := args.text("sweep"):
        from tune.cli.sweep_word import sweep_folder
        from tune.storage.record import Record

        source = str(Record.as_it_stands(sweep_folder(sweep, args.text("output"))).folder.space)
    else:
        source = args.required("space", "lr.yaml")
    samples, as_json, run = args.count("samples"), args.flag("json"), args.flag("run")
    samples = 5 if samples is None else samples
    if as_json and run:
        raise InputError("json=true prints only samples, so it cannot go with run=true. Keep one.")
    config = load_space(source, args.rest())
    if as_json:
        # One by one, so that a million samples need no more memory than five.
        for number in range(samples):
            print("," if number else "[", json.dumps(draw_trial(config, number)))
        print("]" if samples else "[]")
    else:
        for line in describe(config, samples):
            print(redact(line))
    sys.stdout.flush()
    for warning in config.warnings:
        print(f"Warning: {redact(warning)}", file=sys.stderr)
    return 1 if run and not dry_run_branches(config) else 0


if __name__ == "__main__":
    run_command(check, __doc__)
