"""Trains once. With one worker that happens in this process, so a debugger works.

  python -m tune.train space=lr.yaml                      the defaults
  python -m tune.train space=lr.yaml params.lr=0.1 epochs=3
  python -m tune.train sweep=FOLDER trial=17 test=true    a finished trial's parameters
  python -m pdb -m tune.train space=lr.yaml

space=FILE      a space file; each searched parameter takes its default, else its middle or first choice
config=FILE     a JSON or YAML file of parameters, laid over those
sweep=FOLDER    take the space and the parameters from a sweep, or from the last: its winner's, or trial=N's
resume=last     carry on the newest run, also one that raised; or resume=FOLDER
device=auto     cpu, cuda:1, ...; auto is the GPU with the most free memory, else the CPU
test=true       at the end, evaluate the best checkpoint, which scores the test set
export=FILE     at the end, write the best checkpoint's weights there, as a bare state dict
verbosity=1     0 prints only warnings and the result
KEY=VALUE       sets any key of the space file, by its dotted path
"""

from pathlib import Path

from tune.cli.arguments import Args, run_command
from tune.errors import InputError
from tune.system.hash_seed import restart_with_hash_seed


def train(args: Args) -> int:
    from tune.backends.local import LocalBackend
    from tune.backends.ray.backend import RayBackend
    from tune.cli.single_run import single_request
    from tune.driver.evaluation import check_writable, evaluate, find_checkpoint, refuse_command
    from tune.driver.exports import export_weights
    from tune.driver.run import Backend, run_sweep
    from tune.driver.setup import open_sweep
    from tune.reporting.terminal import of_values
    from tune.reporting.view import View

    device, test, export = args.text("device"), args.flag("test"), args.text("export")
    verbosity = args.count("verbosity")
    if export:
        check_writable("export", Path(export))
    with open_sweep(single_request(args)) as handle:
        if test or export:
            refuse_command(handle.record)
        alone = handle.record.config.resources.workers == 1
        if device and not alone:
            raise InputError("device= is for one worker. Ray places several: set resources.gpus instead.")
        view = View(verbosity, diverted=not alone)
        backend: Backend = LocalBackend(device) if alone else RayBackend()
        options = {"progress": True} if alone and view.is_terminal and view.verbosity else {}
        code = run_sweep(handle, backend, view, options=options, owns_process=True)
    if code == 0 and (test or export):
        trial, checkpoint = find_checkpoint(handle.record)
        if test:
            view.say(of_values(evaluate(handle.record, trial, checkpoint, device, has_trained=alone)))
        if export:
            export_weights(checkpoint, Path(export))
            view.say([f"Weights     {export}"])
    return code


if __name__ == "__main__":
    restart_with_hash_seed()
    run_command(train, __doc__, ends_children=True)
