"""A learning rate that is looked up by epoch."""

from collections.abc import Mapping
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

__all__ = ["RateTable"]


class RateTable(LRScheduler):
    """From each listed epoch on, that rate, or that factor of the optimizer's. Epochs count from 1."""

    def __init__(
        self,
        optimizer: Optimizer,
        rates: Mapping[Any, float] | None = None,
        factors: Mapping[Any, float] | None = None,
    ) -> None:
        table = rates or factors
        if not isinstance(table, Mapping) or (rates and factors):
            raise ValueError("give either rates or factors, by epoch, as in rates: {1: 0.01, 5: 0.001}")
        # JSON turns the epochs into text.
        self.table = {int(epoch): float(value) for epoch, value in table.items()}
        self.relative = not rates
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        begun = [epoch for epoch in self.table if epoch <= self.last_epoch + 1]
        if not begun:
            return list(self.base_lrs)
        return [self.table[max(begun)] * (base if self.relative else 1) for base in self.base_lrs]
