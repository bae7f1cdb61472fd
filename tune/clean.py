"""Frees disk space: removes the checkpoints of trials that lost, and copies in a local MLflow store.

  python -m tune.clean sweep=FOLDER            lists what would go
  python -m tune.clean sweep=FOLDER yes=true   removes it

sweep=FOLDER  the sweep's folder or short name, last, or all. It can be given several times
yes=true      remove the files
output=ROOT   where the sweeps are, if not in ./sweeps

The record, the logs, the chosen checkpoint and all that a resume needs stay. A running sweep is left alone.
"""

from tune.cli.arguments import Args, run_command
from tune.errors import InputError


def clean_sweeps(args: Args) -> int:
    from tune.cli.sweep_word import sweep_folder
    from tune.driver.cleaning import clean, removable
    from tune.reporting import formatting
    from tune.reporting.view import View
    from tune.storage.bucket.download import headers_under
    from tune.storage.bucket.paths import local_path, uri_of
    from tune.storage.record import Record

    others, output, view = args.repeats("sweep"), args.text("output"), View()
    words, agreed = [args.required("sweep", "last"), *others], args.flag("yes")
    args.refuse_rest()
    if words == ["all"]:
        folders = sorted(header.parent for header in headers_under(local_path(output or "sweeps"), depth=2))
        places = [uri_of(folder) or str(folder) for folder in folders]
    else:
        places = [sweep_folder(word, output) for word in words]
    total = code = 0
    for place in dict.fromkeys(places):
        try:
            record = Record.as_it_stands(place)
            if record.is_driven():
                raise InputError(f"{formatting.path(record.folder.path)} is running, so nothing of it goes.")
            found = (clean if agreed else removable)(record, view.warn)
        except InputError as error:
            if len(places) == 1:
                raise
            view.warn(str(error))
            code = 1
            continue
        for path, count in found.items():
            view.say([f"{formatting.size(count):>8}  {formatting.path(path)}"])
        total += sum(found.values())
    if not total:
        view.say(["Nothing can go."])
    else:
        size = formatting.size(total)
        view.say([f"Freed {size}." if agreed else f"{size} would go. To remove that, add yes=true"])
    return code


if __name__ == "__main__":
    run_command(clean_sweeps, __doc__)
