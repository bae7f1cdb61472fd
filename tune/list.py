"""Lists the sweeps, the newest first. Any command takes a sweep by the short name in the first column.

  python -m tune.list

output=ROOT  where the sweeps are, if not in ./sweeps
json=true    print a JSON list in place of the table
"""

import json
from dataclasses import asdict

from tune.cli.arguments import Args, run_command


def list_sweeps(args: Args) -> int:
    from tune.reporting import formatting
    from tune.reporting.listing import HEADINGS, Listing
    from tune.reporting.view import View
    from tune.storage.bucket.paths import local_path

    root, as_json = local_path(args.text("output") or "sweeps"), args.flag("json")
    args.refuse_rest()
    entries, view = [*Listing(root).entries().values()], View()
    if as_json:
        print(json.dumps([*map(asdict, entries)]))
    elif not entries:
        view.say([f"There is no sweep in {formatting.path(root)}. If yours are elsewhere, write output=ROOT"])
    else:
        total = f"{formatting.count(len(entries), 'sweep')}, {formatting.size(sum(e.bytes for e in entries))}"
        view.say([*formatting.aligned([HEADINGS, *(entry.cells() for entry in entries)]), total])
        for entry in entries:
            if entry.error:
                view.warn(entry.error)
    return 0


if __name__ == "__main__":
    run_command(list_sweeps, __doc__)
