"""Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence), split three ways."""

import gzip
import hashlib
import os
import urllib.request
from pathlib import Path

import torch
from filelock import FileLock

import tune

CLASSES = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Boot"]
DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
SOURCE = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
# Of the unpacked bytes, because Debian packs the same data differently.
SHA256 = {
    "t10k-images-idx3-ubyte": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "train-images-idx3-ubyte": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
}


def split(name: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Byte images of shape (n, 1, 28, 28), and labels: 55,000 to train, 5,000 to validate, 10,000 to test."""
    prefix = "t10k" if name == "test" else "train"
    images = _tensor(f"{prefix}-images-idx3-ubyte", header=16).view(-1, 1, 28, 28)
    labels = _tensor(f"{prefix}-labels-idx1-ubyte", header=8).long()
    rows = {"train": slice(55_000), "val": slice(55_000, None), "test": slice(None)}[name]
    return images[rows], labels[rows]


@tune.cache
def _tensor(name: str, header: int) -> torch.Tensor:
    packaged = DEBIAN_FOLDER / f"{name}.gz"
    path = packaged if packaged.exists() else download(name)
    return torch.frombuffer(bytearray(gzip.decompress(path.read_bytes())), dtype=torch.uint8, offset=header)


def download(name: str, source: str = SOURCE) -> Path:
    """Fetches a file once on each machine, however many workers ask at the same time."""
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "warmsweep" / "fashion-mnist"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.gz"
    with FileLock(folder / "download.lock"):
        if not path.exists():
            with urllib.request.urlopen(f"{source}/{path.name}", timeout=60) as response:
                packed = response.read()
            if hashlib.sha256(gzip.decompress(packed)).hexdigest() != SHA256[name]:
                raise ValueError(f"{source}/{path.name} is not the published file: its checksum differs")
            partial = path.with_suffix(".partial")
            partial.write_bytes(packed)
            partial.replace(path)
    return path
