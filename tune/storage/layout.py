"""Where things are in a sweep folder. `docs/sweep-folder.md` describes each file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

FORMAT = 4
HEAD_RESULTS = "warmsweep-results"
# A command's workspace, and a folder that is being removed. Neither is part of the sweep.
WORK, REMOVED = ".work", ".removed"


class _Inside:
    """An attribute that gives the path of this name in its folder."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, folder: "TrialFolder | SweepFolder", _class: type) -> Path:
        return folder.path / self._name


@dataclass(frozen=True)
class TrialFolder:
    """The paths inside one trial's folder.

    Each time that a trial trains again from its start, that training gets a new `version`. It is in the
    names of its files, so that the journal alone says which ones count, also after a crash.
    """

    path: Path
    version: int = 0

    log = _Inside("log.txt")
    metrics = _Inside("metrics.jsonl")
    steps = _Inside("steps.jsonl")
    files = _Inside("files")
    # The digests of the frozen weights that the trial's checkpoints refer to.
    frozen_list = _Inside("frozen.txt")
    adapter = _Inside("adapter")
    repeats = _Inside("repeats")
    # Of a command. `script_files.py` explains them.
    work = _Inside(WORK)
    saved = _Inside("saved")
    best_files = _Inside("best")
    files_of_score = _Inside("files.json")
    logged = _Inside("mlflow")

    @property
    def earlier_files(self) -> Path:
        """Where this version's `files` wait while the trial is trained again from the start."""
        return self.path / self._versioned("earlier-files")

    @property
    def set_aside(self) -> dict[Path, Path]:
        """Each of a command's other paths, and where it waits likewise."""
        paths = self.saved, self.best_files, self.files_of_score
        return {path: self.path / self._versioned(f"earlier-{path.name}") for path in paths}

    @property
    def new_steps(self) -> Path:
        """This version's `steps`, until it has replaced the one before."""
        return self.path / f"steps-{self.version}.jsonl"

    @property
    def reference_checkpoint(self) -> Path:
        return self.working_checkpoints / "reference.pt"

    @property
    def working_checkpoints(self) -> Path:
        return self.path / self._versioned("epochs")

    def repeat(self, repeat: int) -> "TrialFolder":
        """The folder of one of the trial's trainings. That of the first is the trial's own."""
        return TrialFolder(self.repeats / str(repeat)) if repeat else self

    def epoch_checkpoint(self, epoch: int) -> Path:
        return self.working_checkpoints / f"{epoch:04d}.pt"

    def checkpoint(self, name: str = "best") -> Path:
        return self.path / f"{name}.pt"

    def of_all_versions(self) -> list[Path]:
        """Those of the paths with a version in their names that are there."""
        patterns = "epochs*/", "earlier-*", "steps-*.jsonl"
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def _versioned(self, name: str) -> str:
        return f"{name}-{self.version}" if self.version else name


def is_working_checkpoint(path: Path) -> bool:
    return re.fullmatch(r"epochs(-\d+)?", path.parent.name) is not None


def is_our_weights(path: Path) -> bool:
    """Whether it is a checkpoint or a frozen weight, and none of a trial's own files."""
    pattern = r"/(frozen|trials/\d+(/repeats/\d+)?(/epochs(-\d+)?)?)/[^/]+\.pt$"
    is_own = re.search(r"/trials/\d+(/repeats/\d+)?/(files|best|mlflow|earlier-[^/]+)/", path.as_posix())
    return not is_own and re.search(pattern, path.as_posix()) is not None


@dataclass(frozen=True)
class SweepFolder:
    """The paths inside a sweep's folder."""

    path: Path

    header = _Inside("sweep.json")
    space = _Inside("space.yaml")
    journal = _Inside("journal.jsonl")
    history = _Inside("history.json")
    summary = _Inside("summary.json")
    warnings = _Inside("warnings.json")
    mlflow_runs = _Inside("mlflow.json")
    log = _Inside("log.txt")
    reruns = _Inside("reruns")
    frozen = _Inside("frozen")
    report = _Inside("report.html")
    description = _Inside("report.md")
    table = _Inside("trials.csv")
    best_space = _Inside("best.yaml")
    next_space = _Inside("next.yaml")
    extrapolated_space = _Inside("extrapolated.yaml")
    by_hand = _Inside("by-hand")
    # The project as a command's trials see it. It is removed when the launch ends.
    project = _Inside(".project")
    # Scratch, which is removed once the check is made.
    resume_check = _Inside(".check")
    requests = _Inside(".requests")
    trials = _Inside("trials")

    def logger_files(self, number: int) -> Path:
        """Where Tune's loggers write for a trial."""
        return self.path / "logs" / f"{number:04d}"

    def lock(self, writer: str) -> Path:
        return self.path / f".{writer}.lock"

    def trial(self, number: int) -> TrialFolder:
        return TrialFolder(self.trials / f"{number:04d}")


def cache_root() -> Path:
    """All that is in it can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "warmsweep"


def cache_folder(kind: str) -> Path:
    (cache_root() / kind).mkdir(parents=True, exist_ok=True)
    return cache_root() / kind


def head_folder(kind: str) -> Path:
    """Where a cluster's head keeps results, out of the reach of `ray down`."""
    return Path.home() / HEAD_RESULTS / kind
