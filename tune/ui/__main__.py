"""Serves the sweeps, their live reports and MLflow's UI at one address, until Ctrl-C.

  python -m tune.ui

port=8750     by default the first free one from 8750 on; 0 takes any
output=ROOT   where the sweeps are, if not in ./sweeps
sweep=FOLDER  open this sweep first: a folder, a short name, or last

It listens only on 127.0.0.1, and answers only to the token in the address that it prints.
From another machine, forward the port: ssh -L 8750:127.0.0.1:8750 HOST
"""

import os

from tune.cli.arguments import Args, run_command


def ui(args: Args) -> int:
    from tune.cli.sweep_word import sweep_folder
    from tune.storage.bucket.paths import local_path
    from tune.storage.record import Record
    from tune.ui.server import serve

    port, output, word = args.count("port"), args.text("output"), args.text("sweep")
    args.refuse_rest()
    first = Record.as_it_stands(sweep_folder(word, output)).folder.path if word else None
    os.nice(10)  # training comes first
    serve(first.parent.parent if first else local_path(output or "sweeps"), port, first)
    return 0


if __name__ == "__main__":
    run_command(ui, __doc__)
