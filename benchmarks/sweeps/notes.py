"""The file in which every way notes its epochs, so that all are counted alike."""

import os
import time
from pathlib import Path

# In the sweep's working folder.
HOLD = Path("hold")


def note(value: float, cpu_seconds: float = 0) -> None:
    with Path(os.environ["BENCHMARK_EPOCHS"]).open("a") as epochs:
        print(time.time(), value, cpu_seconds, file=epochs)


def read_notes(path: Path) -> list[tuple[float, ...]]:
    return sorted(tuple(map(float, line.split())) for line in path.read_text().splitlines())
