"""How fast `tune.ui` lists 500 sweeps, and what an open report costs a sweep of 2,000 trials.

python -m benchmarks.ui_speed

The sweep's training is a formula, so it does nothing but record, and any cost shows in full. All processes
share one core.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from benchmarks.report_speed import write_sweep
from tune.analysis.choice import summary_of
from tune.storage.recorder import Recorder
from tune.ui.server import link


@contextlib.contextmanager
def served(output: Path) -> Iterator[str]:
    """Yields the address, with {} in place of the path."""
    words = [sys.executable, "-m", "tune.ui", "port=0", f"output={output}"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        assert server.stdout is not None
        try:
            yield server.stdout.readline().strip().replace("/?", "/{}?")
        finally:
            server.terminate()


def seconds_to_load(url: str) -> float:
    began = time.perf_counter()
    with urlopen(url) as answer:
        answer.read()
    return time.perf_counter() - began


def time_the_list(output: Path) -> None:
    record = write_sweep(output, 24)
    Recorder(record).write_summary(summary_of(record))
    for number in range(499):
        shutil.copytree(record.folder.path, record.folder.path.with_name(f"copy-{number}"))
    with served(output) as address:
        first, *later = (seconds_to_load(address.format("")) for _ in range(6))
    print(f"The list of 500 sweeps: {first:.2f} s at once after the start, and then {median(later):.2f} s")


def seconds_of_a_sweep(output: Path, address: str | None) -> float:
    over = threading.Event()

    def watch() -> None:
        while address and not over.wait(2):  # as the page does, but for the report each time
            for header in output.glob("*/*/sweep.json"):
                seconds_to_load(address.format(link(header.parent) + "progress"))
                seconds_to_load(address.format(link(header.parent)))

    (page := threading.Thread(target=watch)).start()
    began = time.perf_counter()
    folder = write_sweep(output, 2000).folder
    seconds = time.perf_counter() - began
    over.set()
    page.join()
    shutil.rmtree(folder.path)
    return seconds


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    with TemporaryDirectory() as many, TemporaryDirectory() as one:
        time_the_list(Path(many))
        with served(Path(one)) as address:
            ratios = [
                seconds_of_a_sweep(Path(one), address) / seconds_of_a_sweep(Path(one), None) for _ in range(3)
            ]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"With its report open, the sweep takes {median(ratios):.2f} of the time ({spread})")


if __name__ == "__main__":
    main()
