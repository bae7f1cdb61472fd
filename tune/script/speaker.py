"""Which rank's readings count for a trial. Pure, so that every rank makes the same choice.

They are rank 0's, unless it gives no metric, as when the last stage of a pipeline prints the loss. Another
rank's value may be of its own shard alone, so being first is not enough: ranks listen at slightly different
moments, and a log may be written late.
"""

from collections.abc import Sequence

from tune.script.parsing import Reading

# Of a rank's readings before its first evaluation.
_KEPT_READINGS = 1000


class Speaker:
    """Holds each rank's readings back until one rank is chosen.

    Args:
        metric: The name that makes a reading an evaluation.
        ranks: How many there are.
        patience: For how many rounds rank 0 must stay silent after another rank's second evaluation.
    """

    def __init__(self, metric: str, ranks: int, patience: int) -> None:
        self._metric, self._patience = metric, patience
        self._waiting: list[list[Reading]] = [[] for _ in range(ranks)]
        self._evaluations = [0] * ranks
        self._chosen = 0 if ranks == 1 else None

    def hear(self, readings: Sequence[list[Reading]], has_ended: bool) -> list[Reading]:
        """Takes one round's readings of each rank, and returns those that count now."""
        if self._chosen is not None:
            return readings[self._chosen]
        for rank, new in enumerate(readings):
            if not self._evaluations[rank]:
                del self._waiting[rank][:-_KEPT_READINGS]
            self._waiting[rank] += new
            self._evaluations[rank] += sum(self._metric in one.values for one in new)
        self._chosen = self._choose(has_ended)
        return [] if self._chosen is None else self._waiting[self._chosen]

    def _choose(self, has_ended: bool) -> int | None:
        if has_ended or self._evaluations[0]:
            return next((rank for rank, count in enumerate(self._evaluations) if count), None)
        ahead = next((rank for rank, count in enumerate(self._evaluations) if count > 1), None)
        self._patience -= ahead is not None
        return ahead if self._patience < 0 else None
