"""Images with classes, split into train, val and test. Pixels are between 0 and 1."""

import random
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import Dataset, Subset, TensorDataset, random_split

from tune.trial import caching

__all__ = ["Digits", "ImageFolder"]

_IMAGE_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}

Row = tuple[Path, int]


@caching.cache
def Digits() -> dict[str, Subset]:
    """The 1,797 handwritten digits, of 8 by 8 pixels, that come with scikit-learn."""
    from sklearn.datasets import load_digits  # takes a second, which other data need not wait for

    pixels, labels = load_digits(return_X_y=True)
    digits = TensorDataset(torch.tensor(pixels / 16).float().view(-1, 1, 8, 8), torch.tensor(labels))
    digits.classes = list("0123456789")  # type: ignore[attr-defined]
    parts = random_split(digits, [0.6, 0.2, 0.2], generator=torch.Generator().manual_seed(0))
    return dict(zip(["train", "val", "test"], parts, strict=True))


def ImageFolder(
    root: str, size: int = 32, gray: bool = False, val: float = 0.15, test: float = 0.15, cache: bool = True
) -> dict[str, Dataset]:
    """Reads `root/CLASS/image`, or `root/train/CLASS/image` and its like for val and test.

    A split with no folder of its own takes its share of each class from the training images.
    """
    top = Path(root).expanduser().absolute()
    if not top.is_dir():
        raise ValueError(f"there is no folder {top}")
    if min(val, test) < 0 or val + test >= 1:
        raise ValueError(f"val and test are shares that must leave some for training, got {val} and {test}")
    presplit = (top / "train").is_dir()
    by_class = _images_by_class(top / "train" if presplit else top)
    classes = list(by_class)
    if len(classes) < 2:
        raise ValueError(f"{top} needs a folder of images for each class, as in {top / 'cats' / '1.jpg'}")
    splits = {
        name: _rows(top / name, classes) for name in ("val", "test") if presplit and (top / name).is_dir()
    }
    shares = {name: share for name, share in (("val", val), ("test", test)) if name not in splits}
    splits |= _divide(by_class, shares)
    return {name: _Pictures(rows, classes, size, gray, cache) for name, rows in splits.items() if rows}


class _Pictures(Dataset):
    def __init__(self, rows: list[Row], classes: list[str], size: int, gray: bool, cache: bool) -> None:
        self.rows, self.classes, self._size, self._gray, self._cache = rows, classes, size, gray, cache

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        path, label = self.rows[index]
        return (self._pixels[index] if self._cache else _read(path, self._size, self._gray)) / 255, label

    @cached_property
    def _pixels(self) -> torch.Tensor:
        """Not before they are needed, so that training never opens the test set."""
        versions = [(str(path), path.stat().st_mtime_ns) for path, _ in self.rows]
        return _read_all(versions, self._size, self._gray)


def _images_by_class(folder: Path) -> dict[str, list[Path]]:
    found = {
        child.name: sorted(path for path in child.rglob("[!.]*") if path.suffix.lower() in _IMAGE_SUFFIXES)
        for child in sorted(folder.glob("[!.]*"))
    }
    return {name: paths for name, paths in found.items() if paths}


def _rows(folder: Path, classes: list[str]) -> list[Row]:
    by_class = _images_by_class(folder)
    if unknown := by_class.keys() - set(classes):
        raise ValueError(f"{folder} has the class {min(unknown)}, which train has not")
    return [(path, classes.index(name)) for name, paths in by_class.items() for path in paths]


def _divide(by_class: dict[str, list[Path]], shares: dict[str, float]) -> dict[str, list[Row]]:
    splits: dict[str, list[Row]] = {name: [] for name in ("train", *shares)}
    for label, paths in enumerate(by_class.values()):
        left = random.Random(0).sample(paths, len(paths))
        for name, share in shares.items():
            count = min(max(round(share * len(paths)), share > 0), len(left) - 1)
            splits[name] += [(left.pop(), label) for _ in range(count)]
        splits["train"] += [(path, label) for path in left]
    return {name: sorted(rows) for name, rows in splits.items()}


def _read(path: Path, size: int, gray: bool) -> torch.Tensor:
    with Image.open(path) as file:
        upright = ImageOps.exif_transpose(file).convert("L" if gray else "RGB")
    pixels = np.atleast_3d(np.array(ImageOps.fit(upright, (size, size))))
    return torch.from_numpy(pixels).permute(2, 0, 1)


@caching.cache
def _read_all(files: list[tuple[str, int]], size: int, gray: bool) -> torch.Tensor:
    """Each image is decoded once in a sweep. A file comes with the time of its last change."""
    pixels = torch.empty(len(files), 1 if gray else 3, size, size, dtype=torch.uint8)
    for place, (path, _) in enumerate(files):
        pixels[place] = _read(Path(path), size, gray)
    return pixels
