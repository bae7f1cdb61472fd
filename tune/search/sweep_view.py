"""What samplers and schedulers see of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass

from tune.storage.state import SweepState
from tune.storage.trials import TrialState


@dataclass(frozen=True)
class SweepView:
    """The sweep as its journal stands. `docs/plugins.md` lists what a plug-in may read."""

    state: SweepState
    # True once no new trial will start, so a paused trial has nothing more to wait for.
    no_more_trials: bool = False
    # Under `compare`, the index of the option that the next trial gets, whatever the sampler proposes.
    option: int | None = None

    @property
    def trials(self) -> Sequence[TrialState]:
        return self.state.trials

    @property
    def best(self) -> TrialState | None:
        return self.state.best

    @property
    def front(self) -> Sequence[TrialState]:
        return self.state.front

    @property
    def metric(self) -> str:
        return self.state.objective.metric

    @property
    def mode(self) -> str:
        return self.state.objective.mode

    @property
    def max_epochs(self) -> int:
        return self.state.objective.epochs

    def cost(self, score: float) -> float:
        """The score with its sign chosen so that lower is better."""
        return self.state.objective.cost(score)
