"""Trains once. With one worker that happens in this process, so a debugger works.

  python -m tune.train space=lr.yaml                      the defaults
  python -m tune.train space=lr.yaml params.lr=0.1 epochs=3
  python -m tune.train sweep=FOLDER trial=17 test=true    a finished trial's parameters
  python -m pdb -m tune.train space=lr.yaml

space=FILE      a space file; each searched parameter takes its default, else its middle or first choice
config=FILE     a JSON or YAML file of parameters, laid over those
sweep=FOLDER    take the space and the parameters from a sweep: its winner's, or those of trial=N
resume=last     carry on the newest run, also one that raised; or resume=FOLDER
device=auto     cpu, cuda:1, ...; auto is the GPU with the most free memory, else the CPU
test=true       at the end, evaluate the best checkpoint, which scores the test set
export=FILE     at the end, write the best checkpoint's weights there, as a bare state dict
verbosity=1     0 prints only warnings and the result
KEY=VALUE       sets any key of the space file, by its dotted path
"""

from pathlib import Path

from tune.command import Words, run_command
from tune.errors import InputError


def train(words: Words) -> int:
    from tune.driver.conduct import Engine, conduct
    from tune.driver.in_process import InProcessEngine
    from tune.driver.on_ray import RayEngine
    from tune.driver.opening import open_sweep
    from tune.driver.single import single_request
    from tune.evaluation import check_writable, evaluate, export_weights, find_checkpoint
    from tune.terminal.lines import of_values
    from tune.terminal.view import View

    device, test, export = words.text("device"), words.flag("test"), words.text("export")
    verbosity = words.count("verbosity")
    if export:
        check_writable("export", Path(export))
    with open_sweep(single_request(words)) as opened:
        alone = opened.record.space.resources.workers == 1
        if device and not alone:
            raise InputError("device= is for one worker. Ray places several: set resources.gpus instead.")
        view = View(verbosity, diverted=not alone)
        engine: Engine = InProcessEngine(device) if alone else RayEngine()
        options = {"progress": True} if alone and view.is_terminal and view.verbosity else {}
        code = conduct(opened, engine, view, options=options, owns_process=True)
    if code == 0 and (test or export):
        trial, checkpoint = find_checkpoint(opened.record)
        if test:
            view.say(of_values(evaluate(opened.record, trial, checkpoint, device)))
        if export:
            export_weights(checkpoint, Path(export))
            view.say([f"Weights     {export}"])
    return code


if __name__ == "__main__":
    run_command(train, __doc__, ends_children=True)
