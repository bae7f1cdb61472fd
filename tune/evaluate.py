"""Scores a kept checkpoint, or writes its predictions or its weights.

  python -m tune.evaluate sweep=FOLDER
  python -m tune.evaluate sweep=FOLDER trial=17 checkpoint=last loader=test predictions=test.csv

sweep=FOLDER      the folder of a sweep, or of a tune.train run; or last
trial=N           by default the winner
repeat=N          which of its repeats, by default 0
checkpoint=best   or a name that was given to trial.save
loader=NAME       score only this loader
predictions=FILE  write the predictions, as .csv or .pt (tune.fit does; an own loop reads trial.options)
export=FILE       only write the weights, as a whole and bare state dict
adapter=FOLDER    only write the model's peft adapter
device=auto       cpu, cuda:1, ...; auto is the GPU with the most free memory, else the CPU
torchrun=false    leave RANK unset, for a script that would otherwise turn to CUDA
json=true         print only a JSON object of the values
output=ROOT       where sweep=last looks, if not in ./sweeps
"""

import contextlib
import json
import sys
from pathlib import Path

from tune.cli.arguments import Args, run_command
from tune.errors import InputError, SweepError
from tune.system.hash_seed import restart_with_hash_seed


def evaluate_command(args: Args) -> int:
    from tune.cli.sweep_word import sweep_folder
    from tune.driver.evaluation import check_writable, evaluate, find_checkpoint
    from tune.driver.exports import export_adapter, export_weights
    from tune.reporting.terminal import of_values
    from tune.reporting.view import View
    from tune.storage.journal import storable_values
    from tune.storage.record import Record

    folder = sweep_folder(args.required("sweep", "last"), args.text("output"))
    number, repeat = args.count("trial"), args.count("repeat") or 0
    name, loader, device = args.text("checkpoint") or "best", args.text("loader"), args.text("device")
    files = {word: Path(path).absolute() for word in ("predictions", "export") if (path := args.text(word))}
    adapter, torchrun = args.text("adapter"), args.flag("torchrun", default=True)
    as_json, view = args.flag("json"), View()
    args.refuse_rest()
    record = Record.as_it_stands(folder)
    trial, checkpoint = find_checkpoint(record, number, name, repeat)
    for word, file in files.items():
        check_writable(word, file)
    written = []
    if export := files.pop("export", None):
        export_weights(checkpoint, export)
        written.append(f"Weights     {export}")
    if adapter:
        check_writable("adapter", Path(adapter, "adapter_config.json").absolute())
        if not export_adapter(checkpoint, record.config.metric, Path(adapter).absolute()):
            raise InputError(f"adapter={adapter}: the model has no peft adapter. Write export=FILE")
        written.append(f"Adapter     {Path(adapter).absolute()}")
    if written and not (files or loader or as_json):
        view.say(written)
        return 0

    del sys.argv[1:]
    options = files | ({"loader": loader} if loader else {})
    with contextlib.redirect_stdout(sys.stderr):  # the trainable's prints are not the result
        values = evaluate(record, trial, checkpoint, device, options, torchrun, view.warn, repeat)
    # A hand-written loop may score all its loaders, whichever is asked for.
    values = {key: value for key, value in values.items() if key.startswith(f"{loader}/")} or values
    if "predictions" in files and not files["predictions"].exists():
        raise SweepError('The trainable wrote no predictions. Write them to trial.options["predictions"].')
    if not (values.keys() - trial.objective.names[1:] or files):
        raise SweepError("The trainable reported nothing. Score and report under `if trial.evaluating:`.")
    if as_json:
        print(json.dumps(storable_values(values)))
    else:
        heading = f"Trial {trial.number}, {checkpoint.stem} checkpoint"
        view.say([heading, *of_values(values), *(f"Predictions {path}" for path in files.values())])
    return 0


if __name__ == "__main__":
    restart_with_hash_seed()
    run_command(evaluate_command, __doc__)
