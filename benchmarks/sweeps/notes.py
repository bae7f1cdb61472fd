"""The file in which every way notes its epochs, so that all are counted alike."""

import os
import time
from pathlib import Path


def note(value: float) -> None:
    with Path(os.environ["BENCHMARK_EPOCHS"]).open("a") as epochs:
        print(time.time(), value, file=epochs)


def read_notes(path: Path) -> list[tuple[float, float]]:
    return sorted((float(at), float(value)) for at, value in map(str.split, path.read_text().splitlines()))
