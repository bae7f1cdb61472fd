"""Projected gradient descent (Madry et al., 2018), under the maximum norm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tune.loop.batches import main_output

__all__ = ["PGD"]


@dataclass(frozen=True)
class PGD:
    """Moves each input by at most `epsilon`, within `bounds`, to raise its cross entropy."""

    epsilon: float
    steps: int = 10
    step_size: float | None = None
    bounds: Sequence[float] = (0.0, 1.0)
    # Off unless asked for, so that a checkpoint's robust score can be repeated.
    random_start: bool = False

    @torch.enable_grad()
    def __call__(self, model: Callable[..., Any], inputs: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        low, high = (inputs - self.epsilon).clamp(*self.bounds), (inputs + self.epsilon).clamp(*self.bounds)
        step_size = self.step_size or 2.5 * self.epsilon / self.steps
        changed = torch.lerp(low, high, torch.rand_like(inputs)) if self.random_start else inputs
        for _ in range(self.steps):
            changed = changed.detach().requires_grad_()
            loss = torch.nn.functional.cross_entropy(main_output(model(changed)), target, reduction="sum")
            (slope,) = torch.autograd.grad(loss, changed)
            changed = (changed.detach() + step_size * slope.sign()).clamp(low, high)
        return changed
