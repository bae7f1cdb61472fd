"""Gives an attempt its worker's answers to Ray Train's questions, though it has no connection to Ray."""

from dataclasses import dataclass
from typing import Any, NoReturn, Self

import ray.train
import ray.train.torch
import torch

from tune.backends.ray.compat import answer_for_ray_train

_QUESTIONS = ("experiment_name", "world_size", "world_rank", "local_rank", "local_world_size", "node_rank")


@dataclass(frozen=True)
class TrainAnswers:
    """One worker's answers. It stands in for that worker's `TrainContext`."""

    answers: dict[str, Any]
    devices: list[torch.device]

    @classmethod
    def of_this_worker(cls, devices: list[torch.device]) -> Self:
        context = ray.train.get_context()
        return cls({f"get_{name}": getattr(context, f"get_{name}")() for name in _QUESTIONS}, devices)

    def install(self) -> None:
        """For a template. `prepare_model` and `prepare_data_loader` then work as they are."""
        answers = {name: lambda _, answer=answer: answer for name, answer in self.answers.items()}
        context = type("TrainContext", (ray.train.TrainContext,), answers | {"get_storage": _refuse})()
        answer_for_ray_train(_Utilities(context), self.devices)


class _Utilities:
    """What is behind `ray.train.get_context`, `ray.train.report` and the like."""

    def __init__(self, context: Any) -> None:
        self.get_context = lambda: context

    def get_checkpoint(self) -> None:
        """A slot's TorchTrainer never has one."""

    def __getattr__(self, name: str) -> Any:
        return _refuse


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(
        "this call of Ray Train needs a connection to Ray, and a trial's process has none. Use trial.report, "
        "trial.keep or trial.gather, or write `warm: false` in the space file"
    )
