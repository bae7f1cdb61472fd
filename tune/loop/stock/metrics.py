"""Metrics with a value for each sample."""

import torch

__all__ = ["accuracy"]


def accuracy(output: torch.Tensor, target: torch.Tensor, k: int = 1) -> torch.Tensor:
    """Whether the target is among the k likeliest classes. A single logit is a binary classifier's."""
    if output.ndim == 1 or output.shape[1] == 1:
        return (output.reshape(target.shape) > 0) == (target > 0.5)
    if target.shape == output.shape:  # a probability for each class
        target = target.argmax(1)
    if k == 1:
        return output.argmax(1) == target
    return (output.topk(min(k, output.shape[1]), dim=1).indices == target.unsqueeze(1)).any(1)
