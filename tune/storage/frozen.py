"""`frozen/`: the weights that trials do not train, which all checkpoints of a sweep share.

Each tensor is one file, named for its content. A trial lists those that its checkpoints need.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tune.storage.integrity import is_intact, is_whole, sealed
from tune.storage.layout import SweepFolder, TrialFolder
from tune.system.files import replace_text


@dataclass(frozen=True)
class FrozenFolder:
    """The `FrozenStore` of a worker that sees the sweep folder."""

    path: Path

    @classmethod
    def around(cls, checkpoint: Path) -> "FrozenFolder":
        """The nearest one in the folders that hold a checkpoint."""
        places = [SweepFolder(parent).frozen for parent in checkpoint.absolute().parents]
        return cls(next((place for place in places if place.is_dir()), places[0]))

    def file(self, digest: str) -> Path:
        return self.path / f"{digest}.pt"

    def missing(self, digests: Iterable[str]) -> set[str]:
        return {digest for digest in digests if not is_whole(self.file(digest))}

    def fetch(self, digest: str) -> Path:
        return self.file(digest)


def needed_by(trial: TrialFolder) -> set[str]:
    """If its list is damaged, all that the sweep has."""
    try:
        content = trial.frozen_list.read_bytes()
    except FileNotFoundError:
        return set()
    if is_intact(content) and re.fullmatch(rb"([0-9a-z-]+\n)*(# .*\n)?", content):
        return {line for line in content.decode(errors="replace").splitlines() if line[0] != "#"}
    return {path.stem for path in FrozenFolder.around(trial.frozen_list).path.glob("*.pt")}


def add_to_list(trial: TrialFolder, digests: Iterable[str]) -> None:
    trial.path.mkdir(parents=True, exist_ok=True)
    replace_text(
        trial.frozen_list, sealed("".join(f"{one}\n" for one in sorted({*needed_by(trial), *digests})))
    )


def drop_unused(sweep: SweepFolder) -> None:
    """Removes the files that no trial lists. A worker lists a tensor before it looks for its file."""
    if not (stored := [*sweep.frozen.glob("*.pt")]):
        return
    places = [place for one in (sweep, SweepFolder(sweep.reruns)) for place in (one.trials, one.resume_check)]
    trials = [TrialFolder(path) for place in places for path in place.glob("*")]
    trials += [TrialFolder(path) for trial in trials for path in trial.repeats.glob("*")]
    needed = set().union(*map(needed_by, trials))
    for path in stored:
        if path.stem not in needed:
            path.unlink(missing_ok=True)
