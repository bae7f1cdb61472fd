"""Lightning's strategy for FSDP2, on the workers that a trial has already."""

from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy

from tune.distributed.fsdp import refusal
from tune.trial.trial import Trial


def options(trial: Trial) -> dict[str, Any]:
    return {"strategy": _Strategy(trial), "plugins": [_Workers(trial)]}


def refuse_unsupported(trainer: Trainer) -> None:
    for strategy, kind in ((DeepSpeedStrategy, "DeepSpeed"), (FSDPStrategy, "FSDP1")):
        if isinstance(trainer.strategy, strategy):
            raise refusal("the module", kind, "Use FSDP2: Trainer(**trainer_options(trial, sharded=True))")


class _Strategy(ModelParallelStrategy):
    def __init__(self, trial: Trial) -> None:
        super().__init__(data_parallel_size=trial.world_size, tensor_parallel_size=1)
        self._device = trial.device

    @property
    def root_device(self) -> torch.device:
        return self._device


class _Workers(LightningEnvironment):
    """Tells Lightning the trial's ranks, so that it starts no process and counts no devices."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self._trial = trial

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def world_size(self) -> int:
        return self._trial.world_size

    def global_rank(self) -> int:
        return self._trial.rank

    def teardown(self) -> None:
        """Lightning's own would remove WORLD_SIZE from the environment."""
