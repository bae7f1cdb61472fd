"""Says once which `resources.gpus` would fit several trials on a GPU that they hardly fill."""

import math
from collections.abc import Callable, Sequence

from tune.config import SweepConfig
from tune.protocol.messages import Exited, GpuUse

_GIGABYTE = 2**30
# What a process takes beside torch's own memory: its CUDA context and the libraries' kernels.
_CONTEXT = _GIGABYTE
# For trials that need more than those seen.
_MARGIN = 1.25
# More processes than this would only queue for the GPU.
_MOST_ON_A_GPU = 8
# The parameters decide how much a trial needs, so a few are no guide.
_TRIALS_TO_JUDGE = 8


class GpuAdvice:
    """Collects what the trials took of their GPUs, and advises after the first few or at the end."""

    def __init__(self, config: SweepConfig, say: Callable[[str], None], wanted: bool = True) -> None:
        self._config, self._say, self._open = config, say, wanted
        self._uses: list[GpuUse] = []
        self._trained: set[int] = set()

    def on_exit(self, number: int, exited: Exited) -> None:
        # A request that was refused is not in the peak.
        if "out of memory" in (exited.error or "").lower():
            self._open = False
        if self._open and exited.gpu is not None:
            self._uses.append(exited.gpu)
            if exited.error is None:
                self._trained.add(number)
            if len(self._trained) >= _TRIALS_TO_JUDGE:
                self.close()

    def close(self) -> None:
        if self._open and self._trained and (text := advice(self._config, self._uses)):
            self._say(text)
        self._open = False


def advice(config: SweepConfig, uses: Sequence[GpuUse]) -> str | None:
    """What to set so that more trials share a GPU, if more would fit and could run."""
    resources = config.resources
    gpus = 1.0 if resources.gpus == "auto" else resources.gpus
    if resources.workers > 1 or not 0 < gpus <= 1:
        return None
    peak, total = max(use.peak for use in uses), min(use.total for use in uses)
    by_memory = math.floor(total / (peak * _MARGIN + _CONTEXT))
    by_cpus = math.floor(min(use.cpus_per_gpu for use in uses) / resources.cpus + 1e-9)
    bounds = (bound for bound in (config.concurrency, config.trials) if bound)
    by_demand = [math.ceil(bound / uses[-1].cluster_gpus) for bound in bounds]
    possible = min(by_memory, _MOST_ON_A_GPU, *by_demand)
    fit = min(possible, by_cpus)
    if fit <= math.floor(1 / gpus + 1e-9):
        return None
    # Rounded down, since three times 0.34 is more than one GPU.
    fraction = math.floor(100 / fit) / 100
    return (
        f"The trials so far took at most {peak / _GIGABYTE:.1f} GB of a GPU's {total / _GIGABYTE:.0f} GB. "
        f"resources.gpus={fraction:g} would run {fit} on each GPU"
        + (", which is all that its CPUs allow" if fit < possible else "")
        + ". That saves time if one trial does not keep the GPU busy."
    )
