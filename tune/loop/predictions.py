"""Writes a checkpoint's predictions, in the order of the rows."""

import csv
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tune.errors import InputError
from tune.loop.batches import join, main_output, map_tensors
from tune.loop.state import Loop

log = logging.getLogger("tune.fit")

# A spreadsheet would run a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@torch.no_grad()
def outputs(loop: Loop, model: nn.Module, name: str) -> Iterator[tuple[Any, Any]]:
    """Each batch's output and target, on the CPU. One worker reads the whole loader, to keep its order."""
    task = loop.task
    model.eval()
    for batch in loop.data.in_order(name):
        batch = task.prepare(batch, training=False)
        yield map_tensors(torch.Tensor.cpu, (task.output(model, batch), task.layout.target_of(batch)))


def write_predictions(loop: Loop, model: nn.Module) -> None:
    if not (wanted := loop.trial.options.get("predictions")):
        return
    path, held_out = Path(wanted), loop.data.held_out
    if path.suffix not in (".pt", ".csv"):
        raise InputError(f"predictions={path}: the name must end in .pt or .csv")
    name = loop.trial.options.get("loader") or ("test" if "test" in held_out else [*held_out, "train"][0])
    if loop.trial.rank != 0:
        return
    batches = list(outputs(loop, model, name))
    if not batches:
        raise InputError(f"data.{name} gave no batch")
    output, target = map(join, zip(*batches, strict=True))
    columns = {"prediction": _decode(loop, [part for part, _ in batches]), "target": target, "output": output}
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".pt":
        torch.save({key: column for key, column in columns.items() if column is not None}, path)
    else:
        columns["output"] = join([main_output(part) for part, _ in batches])
        _write_csv(path, columns | {"target": _class_names(loop, target)})
    log.info("wrote the predictions for %s to %s", name, path)


def _decode(loop: Loop, batches: list[Any]) -> Any:
    """What `decode` makes of the outputs; else, for a classifier, the names of the likeliest classes."""
    if loop.task.decode:
        decoded = [loop.task.decode(output) for output in batches]
        return join(decoded) if torch.is_tensor(decoded[0]) else [row for part in decoded for row in part]
    scores = join([main_output(output) for output in batches])
    if loop.classes and torch.is_tensor(scores) and scores.shape[1:] == (len(loop.classes),):
        return _class_names(loop, scores.argmax(1))
    return None


def _class_names(loop: Loop, labels: Any) -> Any:
    classes = dict(enumerate(loop.classes or ()))
    if classes and torch.is_tensor(labels) and labels.ndim == 1 and not labels.is_floating_point():
        return [classes.get(label, label) for label in labels.tolist()]
    return labels


def _write_csv(path: Path, columns: dict[str, Any]) -> None:
    cells: dict[str, Any] = {}
    for name, column in columns.items():
        cells |= _spread(name, column)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["row", *cells])
        for number, row in enumerate(zip(*cells.values(), strict=True)):
            writer.writerow([number, *map(_cell, row)])


def _spread(name: str, column: Any) -> dict[str, Any]:
    """A vector for each row becomes several columns. Anything larger is left to the .pt format."""
    if torch.is_tensor(column) and column.ndim == 2:
        return {f"{name}_{index}": values for index, values in enumerate(column.T.tolist())}
    if torch.is_tensor(column) and column.ndim == 1:
        return {name: column.tolist()}
    if isinstance(column, list) and not torch.is_tensor(column[0]):
        return {name: column}
    if name == "output":
        log.info("the outputs do not fit in a table. Write predictions to a .pt file to get them")
    return {}


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.9g}"
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
