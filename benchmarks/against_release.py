"""Times the 24-trial sweep here and at an earlier commit, in turns. It takes about five minutes.

python -m benchmarks.against_release COMMIT
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.sweep_speed import spread
from benchmarks.sweeps.measuring import HERE, ROOT, measure

ROUNDS = 4


def compare(commit: str) -> None:
    with TemporaryDirectory() as earlier:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x"], cwd=earlier, input=archive, check=True)
        ratios = []
        for seed in range(ROUNDS):
            # Under random sampling, both train nearly the same epochs.
            words = [*HERE[:2], "sampler=random"]
            turns = [ROOT, Path(earlier)][:: 1 if seed % 2 else -1]
            runs = {root: measure(words, seed=seed, root=root) for root in turns}
            now, then = runs[ROOT], runs[Path(earlier)]
            ratios.append(now.wall / then.wall)
            for label, got in (("here", now), (commit, then)):
                print(
                    f"  {label}: {got.wall:.1f} s for {len(got.times)} epochs, first at {got.times[0]:.1f} s"
                )
    print(f"{spread(ratios)} of the time at {commit}. The target is 1.1 at most.")


if __name__ == "__main__":
    compare(sys.argv[1])
