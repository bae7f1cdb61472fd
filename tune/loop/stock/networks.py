"""Two small classifiers. Their first layers take their size from the data."""

from collections.abc import Sequence

from torch import nn

__all__ = ["MLP", "ConvNet"]


def MLP(num_classes: int, width: int = 128, depth: int = 1, dropout: float = 0.0) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for _ in range(depth):
        layers += [nn.LazyLinear(width), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.LazyLinear(num_classes))


def ConvNet(num_classes: int, channels: Sequence[int] = (32, 64), dropout: float = 0.0) -> nn.Sequential:
    """Each convolution halves the image."""
    layers: list[nn.Module] = []
    for width in channels:
        layers += [nn.LazyConv2d(width, 3, padding=1, bias=False), nn.MaxPool2d(2, ceil_mode=True)]
        layers += [nn.BatchNorm2d(width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), nn.LazyLinear(num_classes))
