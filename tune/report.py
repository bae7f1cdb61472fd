"""Shows a sweep's results, and brings MLflow up to date. Works on a running sweep too.

  python -m tune.report sweep=FOLDER

sweep=FOLDER    the sweep's folder
top=10          how many trials the leaderboard shows
mlflow.uri=URI  the store to bring up to date, if not the sweep's own
mlflow=false    leave MLflow alone
"""

from tune.command import Words, run_command


def report(words: Words) -> int:
    from tune.driver.catching_up import catch_up
    from tune.record.record import Record
    from tune.terminal.view import View

    folder, top = words.required("sweep", "sweeps/lr/2026-12-25_10-31-07"), words.count("top")
    uri, tracked = words.text("mlflow.uri"), words.flag("mlflow", default=True)
    words.refuse_rest()
    record, view = Record.as_it_stands(folder), View()
    uri, caught_up = catch_up(record, uri, tracked, view.warn)
    view.show_leaderboard(record, 10 if top is None else top)
    view.show_ending(record, uri)
    return 0 if caught_up and (record.state.best or record.state.status == "running") else 1


if __name__ == "__main__":
    run_command(report, __doc__)
