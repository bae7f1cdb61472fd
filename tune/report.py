"""Shows a sweep's results, writes its report, and brings MLflow up to date. Works on a running sweep too.

  python -m tune.report sweep=FOLDER
  python -m tune.report sweep=FOLDER sweep=OTHER    compares them, and writes ./comparison.html

sweep=FOLDER             the sweep's folder or short name, or last
top=10                   how many trials the leaderboard shows
extrapolate=SIZE         under compare, predict the settings at this size, and write extrapolated.yaml
mlflow.uri=URI           the store to bring up to date, if not the sweep's own
mlflow.register_as=NAME  log the winner as an MLflow model, and register it under this name
mlflow=false             leave MLflow alone
json=true                print the results as one JSON object; for several sweeps, a list of them
output=ROOT              where sweep=last looks, if not in ./sweeps

To confirm the winner or audit early stopping: python -m tune.sweep resume=FOLDER confirm=true audit=true
"""

import shlex

from tune.cli.arguments import Args, run_command
from tune.errors import InputError


def report(args: Args) -> int:
    from tune.analysis.findings import findings_of
    from tune.cli.sweep_word import sweep_folder
    from tune.driver.reports import as_data, catch_up, compare, extrapolate, present, size_from
    from tune.reporting import formatting
    from tune.reporting.view import View
    from tune.storage.record import Record
    from tune.tracking.registry import check_request, register

    others, output, view = (
        args.repeats("sweep"),
        args.text("output"),
        View(aside=(as_json := args.flag("json"))),
    )
    folder, *others = (sweep_folder(word, output) for word in (args.required("sweep", "last"), *others))
    if training := [word for word in args.rest() if word.startswith(("confirm", "audit"))]:
        command = shlex.join(["python", "-m", "tune.sweep", f"resume={folder}", *training])
        raise InputError(f"{training[0]}: that trains, and tune.report only reads.\n  Write: {command}")
    if others:
        args.refuse_rest()
        records = [Record.as_it_stands(path) for path in (folder, *others)]
        view.say(compare(records))
        if as_json:
            print(formatting.strict_json([as_data(record, findings_of(record)) for record in records]))
        return 0
    top, name = args.count("top"), args.text("mlflow.register_as")
    uri, tracked = args.text("mlflow.uri"), args.flag("mlflow", default=True)
    wanted = args.text("extrapolate")
    args.refuse_rest()
    record = Record.as_it_stands(folder)
    size = None if wanted is None else size_from(wanted, record)
    if name is not None:
        check_request(record, name, tracked=tracked and bool(uri or record.config.mlflow))
    findings = present(record, view.warn)
    uri, has_runs, is_whole = catch_up(record, uri, tracked, view)
    model = register(record, uri, view.note, view.warn, name) if has_runs and not record.is_driven() else None
    predicted, lines = extrapolate(findings, size) if findings and size else (None, [])
    if as_json:
        print(formatting.strict_json(as_data(record, findings) | {"model": model, "extrapolated": predicted}))
    else:
        view.show_leaderboard(record, 10 if top is None else top)
        view.show_ending(record, uri, findings, model)
    if lines:
        view.say(["", *lines])
    return 0 if is_whole and (record.state.best or record.state.status == "running") else 1


if __name__ == "__main__":
    run_command(report, __doc__)
