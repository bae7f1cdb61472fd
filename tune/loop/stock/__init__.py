"""The components that have short names. `docs/fit.md` lists their arguments."""

from tune.loop.stock.artifacts import Embeddings, Files, Images
from tune.loop.stock.attacks import PGD
from tune.loop.stock.augmentations import Normalize, RandomFlip, RandomShift
from tune.loop.stock.callbacks import EarlyStopping, Norms, Profiler, TensorBoard
from tune.loop.stock.datasets import Digits, ImageFolder
from tune.loop.stock.metrics import accuracy
from tune.loop.stock.networks import MLP, ConvNet
from tune.loop.stock.schedulers import RateTable

__all__ = [
    "MLP",
    "PGD",
    "ConvNet",
    "Digits",
    "EarlyStopping",
    "Embeddings",
    "Files",
    "ImageFolder",
    "Images",
    "Normalize",
    "Norms",
    "Profiler",
    "RandomFlip",
    "RandomShift",
    "RateTable",
    "TensorBoard",
    "accuracy",
]
