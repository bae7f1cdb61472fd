"""Callbacks that leave files in the trial's folder, from where they become artifacts."""

import glob
import logging
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from tune.errors import InputError
from tune.loop.batches import count_rows, join, main_output
from tune.loop.predictions import outputs
from tune.loop.state import Loop

__all__ = ["Embeddings", "Files", "Images"]

log = logging.getLogger("tune.fit")


@dataclass
class Images:
    """Draws the first batch of a loader as the model gets them, augmented, to `images/`."""

    loader: str = "train"
    count: int = 32
    every: int | None = None

    def on_epoch_end(self, loop: Loop) -> None:
        if loop.trial.rank or not (loop.epoch % self.every == 0 if self.every else loop.epoch == 1):
            return
        training = self.loader == "train"
        loader = loop.data.for_training() if training else loop.data.in_order(self.loader)
        batch = loop.task.prepare(next(iter(loader)), training)
        images = loop.task.layout.first_input(batch)
        if not torch.is_tensor(images) or images.ndim != 4 or images.shape[1] not in (1, 3):
            raise InputError("Images: the first input must have the shape (n, 1 or 3, height, width)")
        path = _place(loop, f"images/{self.loader}_epoch_{loop.epoch}.png")
        _contact_sheet(images[: self.count].float().cpu()).save(path)


@dataclass
class Embeddings:
    """Writes the model's main output for the first rows of a loader, for the TensorFlow projector."""

    loader: str = "val"
    count: int = 1000

    def on_epoch_end(self, loop: Loop) -> None:
        if loop.trial.rank or loop.validation_skipped:
            return
        batches, rows = [], 0
        for output, target in outputs(loop, loop.model, self.loader):
            batches.append((main_output(output).flatten(1), target))
            if (rows := rows + count_rows(output)) >= self.count:
                break
        vectors, targets = map(join, zip(*batches, strict=True))
        np.savetxt(_place(loop, f"embeddings/{self.loader}.tsv"), vectors[: self.count], "%.5g", "\t")
        if isinstance(targets, list) or (torch.is_tensor(targets) and targets.ndim == 1):
            labels: Any = targets.tolist() if torch.is_tensor(targets) else targets
            lines = "".join(" ".join(str(label).split()) + "\n" for label in labels[: self.count])
            _place(loop, f"embeddings/{self.loader}_labels.tsv").write_text(lines, encoding="utf-8")


@dataclass
class Files:
    """Copies the files that match a glob, as they are when the trial ends."""

    pattern: str

    def on_end(self, loop: Loop) -> None:
        if loop.trial.rank:
            return
        folder = loop.trial.folder.resolve()
        found = [Path(name).resolve() for name in glob.glob(self.pattern, recursive=True)]  # noqa: PTH207
        # A pattern such as **/*.png would otherwise copy the copies that earlier trials made.
        files = [path for path in found if path.is_file() and not _is_in_a_sweep(path, folder)]
        for path in files:
            name = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path.name
            shutil.copyfile(path, _place(loop, name))
        if not files:
            log.warning("Files: nothing matches %s", self.pattern)


def _is_in_a_sweep(path: Path, own_folder: Path) -> bool:
    return path.is_relative_to(own_folder) or any((parent / "sweep.json").exists() for parent in path.parents)


def _place(loop: Loop, name: str | Path) -> Path:
    path = loop.trial.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _contact_sheet(images: torch.Tensor) -> Image.Image:
    images = (images - images.min()) / (images.max() - images.min()).clamp_min(1e-12)
    count, _, height, width = images.shape
    across = math.ceil(math.sqrt(count))
    sheet = Image.new("RGB", (across * (width + 1), math.ceil(count / across) * (height + 1)), "gray")
    for index, image in enumerate(images.expand(-1, 3, -1, -1).mul(255).byte().permute(0, 2, 3, 1).numpy()):
        sheet.paste(Image.fromarray(image), (index % across * (width + 1), index // across * (height + 1)))
    return sheet
