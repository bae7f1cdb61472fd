"""From a batch to its losses: what training, validation and prediction have in common."""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from tune.errors import InputError, did_you_mean
from tune.loop import components
from tune.loop.batches import Layout, count_rows, main_output, map_tensors, to_device
from tune.loop.components import Component, Kind, is_stock, several
from tune.loop.settings import Settings


class Outcome(NamedTuple):
    losses: dict[str, Any]
    output: Any
    target: Any
    rows: int


class Task:
    def __init__(self, settings: Settings, device: torch.device, facts: Mapping[str, Any]) -> None:
        self._device, self._facts = device, facts
        self._dtype = getattr(torch, settings.precision)
        self.train_on = settings.train_on
        self.layout = Layout(settings.inputs, settings.target)
        self.attack = self._one(settings.attack, components.ATTACK, "attack")
        self.decode = self._one(settings.decode, components.FUNCTION, "decode")
        self._step = self._one(settings.step, components.FUNCTION, "step")
        self._criterion = self._make(_with_tensors(settings.criterion))
        self.metrics = self._metrics(settings.metrics, "metrics")
        self.dataset_metrics = self._metrics(settings.dataset_metrics, "dataset_metrics")
        self._augmentations = {
            training: [self._make(part) for _, part in several(specs, components.AUGMENTATION, where)]
            for training, specs, where in (
                (True, settings.augment.train, "augment.train"),
                (False, settings.augment.val, "augment.val"),
            )
        }

    def prepare(self, batch: Any, training: bool) -> Any:
        """The batch on the device, and augmented there."""
        batch = to_device(batch, self._device)
        for augmentation in self._augmentations[training]:
            batch = self.layout.with_first_input(batch, augmentation(self.layout.first_input(batch)))
        return batch

    def attacked(self, model: nn.Module, batch: Any) -> Any:
        """The batch with the attack's input. Augmentation is part of what is attacked, so it comes later."""
        batch, layout = to_device(batch, self._device), self.layout

        def victim(changed: Any) -> Any:
            return self.infer(model, self.prepare(layout.with_first_input(batch, changed), training=False))

        with torch.enable_grad():
            changed = self.attack(victim, layout.first_input(batch), layout.target_of(batch))
        return layout.with_first_input(batch, changed)

    def run(self, model: nn.Module, batch: Any) -> Outcome:
        target = self.layout.target_of(batch)
        with self._autocast():
            if self._step is not None:
                result = self._step(model, batch)
                losses, output = result if isinstance(result, tuple) else (result, None)
            elif target is None:
                raise InputError(self.layout.explain_no_target(batch))
            else:
                output = self.layout.call(model, batch)
                losses = self._criterion(output_for(self._criterion, output), target)
        return Outcome(self._named(losses), self._widened(output), target, count_rows(batch) or 1)

    def infer(self, model: nn.Module, batch: Any) -> Any:
        with self._autocast():
            return self._widened(self.layout.call(model, batch))

    def output(self, model: nn.Module, batch: Any) -> Any:
        """The output that metrics would see, also for a batch with no target."""
        stepped = self._step is not None and self.layout.target_of(batch) is not None
        output = self.run(model, batch).output if stepped else None
        return self.infer(model, batch) if output is None else output

    def _named(self, losses: Any) -> dict[str, Any]:
        if isinstance(losses, torch.Tensor):
            return {self.train_on: losses, "loss": losses}
        if not isinstance(losses, Mapping):
            raise InputError(
                f"step must return a loss, a dict of losses or (losses, output), got {losses!r:.80}"
            )
        if self.train_on not in losses:
            hint = did_you_mean(self.train_on, losses)
            raise InputError(f"train_on is {self.train_on}, but the losses are {', '.join(losses)}.{hint}")
        # The trial knows divergence by a name that ends in "loss".
        return {"loss": losses[self.train_on], **losses}

    def _autocast(self) -> contextlib.AbstractContextManager[Any]:
        if self._dtype is torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(self._device.type, self._dtype)

    def _widened(self, output: Any) -> Any:
        if self._dtype is torch.float32:
            return output
        return map_tensors(lambda part: part.float() if part.data.dtype is self._dtype else part, output)

    def _one(self, spec: Any, kind: Kind, where: str) -> Any:
        return None if spec is None else self._make(Component(spec, kind, where))

    def _make(self, component: Component) -> Any:
        made = component.make(facts=self._facts)
        if not callable(made) and not hasattr(made, "compute"):
            raise InputError(f"{component.where} must be a name or a function, got {made!r:.80}")
        return made.to(self._device) if isinstance(made, nn.Module) else made

    def _metrics(self, specs: Any, where: str) -> dict[str, Any]:
        metrics = {}
        for given_name, component in several(specs, components.METRIC, where):
            name = given_name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", component.name).lower()
            if name in metrics or name in ("<lambda>", "partial"):
                raise InputError(
                    f"{component.where} needs a name of its own. Write {where}: {{NAME: metric}}"
                )
            metrics[name] = self._make(component)
        return metrics


def output_for(function: Callable[..., Any], output: Any) -> Any:
    """The user's own functions get all of a model's outputs. Stock ones can only use the main one."""
    return output if isinstance(output, torch.Tensor) or not is_stock(function) else main_output(output)


def _with_tensors(spec: Any) -> Component:
    """Torch's criteria want their class weights as tensors, which YAML cannot write."""
    criterion = Component(spec, components.CRITERION, "criterion")
    for key in ("weight", "pos_weight"):
        if is_stock(criterion.target) and isinstance(criterion.arguments.get(key), list | int | float):
            criterion.arguments[key] = torch.tensor(criterion.arguments[key], dtype=torch.float32)
    return criterion
