"""Changes to a batch of images, of shape (n, channels, height, width), made on its device."""

from collections.abc import Sequence

import torch
from torch import nn

__all__ = ["Normalize", "RandomFlip", "RandomShift"]


class Normalize(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - self.mean) / self.std


class RandomFlip(nn.Module):
    """Mirrors each image from left to right, with probability p."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = p

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.where(_chosen(images, self.p).view(-1, 1, 1, 1), images.flip(-1), images)


class RandomShift(nn.Module):
    """With probability p, moves each image by up to `pixels` along both axes, and fills in zeros."""

    def __init__(self, pixels: int = 2, p: float = 1.0) -> None:
        super().__init__()
        self.pixels, self.p = pixels, p

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        count, _, height, width = images.shape
        reach, device = self.pixels, images.device
        shifts = torch.randint(-reach, reach + 1, (2, count), device=device) * _chosen(images, self.p)
        windows = nn.functional.pad(images, [reach] * 4).unfold(2, height, 1).unfold(3, width, 1)
        return windows[torch.arange(count, device=device), :, reach + shifts[0], reach + shifts[1]]


def _chosen(images: torch.Tensor, p: float) -> torch.Tensor:
    return torch.rand(len(images), device=images.device) < p
