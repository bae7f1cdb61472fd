"""Where things are in a sweep folder. `docs/sweep-folder.md` describes each file."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

FORMAT = 4
HEAD_RESULTS = "warmsweep-results"


@dataclass(frozen=True)
class TrialFolder:
    """The paths inside one trial's folder.

    Each time that a trial trains again from its start, that training gets a new `version`. It is in the
    names of its files, so that the journal alone says which ones count, also after a crash.
    """

    path: Path
    version: int = 0

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def steps(self) -> Path:
        return self.path / "steps.jsonl"

    @property
    def files(self) -> Path:
        return self.path / "files"

    @property
    def earlier_files(self) -> Path:
        """Where this version's `files` wait while the trial is trained again from the start."""
        return self.path / self._versioned("earlier-files")

    @property
    def new_steps(self) -> Path:
        """This version's `steps`, until it has replaced the one before."""
        return self.path / f"steps-{self.version}.jsonl"

    @property
    def frozen_list(self) -> Path:
        """The digests of the frozen weights that the trial's checkpoints refer to."""
        return self.path / "frozen.txt"

    @property
    def adapter(self) -> Path:
        return self.path / "adapter"

    @property
    def reference_checkpoint(self) -> Path:
        return self.working_checkpoints / "reference.pt"

    @property
    def working_checkpoints(self) -> Path:
        return self.path / self._versioned("epochs")

    @property
    def repeats(self) -> Path:
        return self.path / "repeats"

    def repeat(self, repeat: int) -> "TrialFolder":
        """The folder of one of the trial's trainings. That of the first is the trial's own."""
        return TrialFolder(self.repeats / str(repeat)) if repeat else self

    def epoch_checkpoint(self, epoch: int) -> Path:
        return self.working_checkpoints / f"{epoch:04d}.pt"

    def checkpoint(self, name: str = "best") -> Path:
        return self.path / f"{name}.pt"

    def of_all_versions(self) -> list[Path]:
        """Those of the paths with a version in their names that are there."""
        return [
            path for name in ("epochs*/", "earlier-files*/", "steps-*.jsonl") for path in self.path.glob(name)
        ]

    def _versioned(self, name: str) -> str:
        return f"{name}-{self.version}" if self.version else name


def is_working_checkpoint(path: Path) -> bool:
    return re.fullmatch(r"epochs(-\d+)?", path.parent.name) is not None


@dataclass(frozen=True)
class SweepFolder:
    """The paths inside a sweep's folder."""

    path: Path

    @property
    def header(self) -> Path:
        return self.path / "sweep.json"

    @property
    def space(self) -> Path:
        return self.path / "space.yaml"

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def history(self) -> Path:
        return self.path / "history.json"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def mlflow_runs(self) -> Path:
        return self.path / "mlflow.json"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def reruns(self) -> Path:
        return self.path / "reruns"

    @property
    def frozen(self) -> Path:
        return self.path / "frozen"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def description(self) -> Path:
        return self.path / "report.md"

    @property
    def table(self) -> Path:
        return self.path / "trials.csv"

    @property
    def best_space(self) -> Path:
        return self.path / "best.yaml"

    @property
    def next_space(self) -> Path:
        return self.path / "next.yaml"

    @property
    def resume_check(self) -> Path:
        """Scratch, which is removed once the check is made."""
        return self.path / ".check"

    @property
    def requests(self) -> Path:
        return self.path / ".requests"

    def logger_files(self, number: int) -> Path:
        """Where Tune's loggers write for a trial."""
        return self.path / "logs" / f"{number:04d}"

    def lock(self, writer: str) -> Path:
        return self.path / f".{writer}.lock"

    @property
    def trials(self) -> Path:
        return self.path / "trials"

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
