"""Batches, metrics, loaders and predictions."""

import csv
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, StackDataset, TensorDataset

from tests.loop.toy import error_of, evaluated, fitted, linear, points
from tune.loop.batches import count_rows, join, to_device


@pytest.mark.parametrize("workers", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_every_kind_of_metric_is_exact(tmp_path, workers):
    # On three workers, the two rows of `tiny` leave one worker with nothing.
    data = {"train": points(12), "val": points(7, seed=1), "tiny": points(2, seed=2)}
    run = fitted(
        tmp_path,
        {"workers": workers, "epochs": 1},
        model=linear,
        data=data,
        batch_size=2,
        metrics={"accuracy": "accuracy", "peak": lambda output, target: output.amax(1).mean()},
        dataset_metrics={"median": lambda output, target: output.median()},
    )
    model, values = linear(), run.epochs[0].values
    model.load_state_dict(run.checkpoint(1)["model"])
    for name in ("val", "tiny"):
        inputs, labels = data[name].tensors
        output = model(inputs).detach()
        assert values[f"{name}/accuracy"] == (output.argmax(1) == labels).sum().item() / len(labels)
        assert values[f"{name}/loss"] == pytest.approx(nn.functional.cross_entropy(output, labels).item())
        assert values[f"{name}/peak"] == pytest.approx(output.amax(1).mean().item(), abs=1e-6)
        assert values[f"{name}/median"] == pytest.approx(output.median().item(), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_torchmetrics_objects_agree_with_the_plain_function(tmp_path, workers):
    metrics = ["accuracy", {"type": "F1Score", "task": "multiclass", "num_classes": 3}]
    metrics += [{"type": "torchmetrics.classification.MulticlassRecall", "num_classes": 3, "average": None}]
    run = fitted(tmp_path, {"workers": workers}, metrics=metrics)
    for name in ("train", "val"):  # micro-averaged F1 is accuracy
        assert run.curve(f"{name}/f1_score") == pytest.approx(run.curve(f"{name}/accuracy"))
    assert len(run.curve("val/multiclass_recall/2")) == 3


class TwoWay(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = linear()

    def forward(self, left, right):
        joined = torch.cat([left, right], dim=1)
        return self.layer(joined), joined


def halves(kind):
    inputs, labels = points(40).tensors
    left, right = inputs.split(2, dim=1)
    return {
        "tuple": TensorDataset(left, right, labels),
        "dict": StackDataset(label=labels, right=right, left=left),
        "keys": StackDataset(name=["a"] * 40, y=labels, b=right, a=left),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "layout"), [("tuple", {}), ("dict", {}), ("keys", {"inputs": ["a", "b"], "target": "y"})]
)
def test_several_inputs_and_tuple_outputs_train_like_plain_ones(tmp_path, kind, layout):
    metrics = {"accuracy": "accuracy", "outputs": lambda output, target: len(output)}
    run = fitted(tmp_path / "parts", model=TwoWay, data={"train": halves(kind)}, metrics=metrics, **layout)
    plain = fitted(tmp_path / "plain", model=linear)
    assert run.curve("train/accuracy") == plain.curve("train/accuracy")
    assert run.curve("train/outputs") == [2, 2, 2]


def test_a_batch_is_moved_at_any_depth():
    @dataclass
    class Box:
        corners: torch.Tensor

    Row = namedtuple("Row", "names parts")
    moved = to_device(Row(["a", "b"], {"deep": [(Box(torch.ones(2, 4)),)]}), torch.device("meta"))
    assert moved.parts["deep"][0][0].corners.is_meta and moved.names == ["a", "b"]
    assert count_rows(moved) == count_rows(moved.parts) == 2


def test_batches_of_different_widths_join_as_rows():
    joined = join([{"x": torch.ones(2, 3), "text": ("a", "b")}, {"x": torch.ones(1, 5), "text": ("c",)}])
    assert [len(row) for row in joined["x"]] == [3, 3, 5] and joined["text"] == ["a", "b", "c"]


def test_only_the_named_loss_is_trained_on(tmp_path):
    def step(model, batch):
        output = model(batch[0])
        return {"size": output.square().mean(), "fit": nn.functional.cross_entropy(output, batch[1])}, output

    run = fitted(tmp_path / "dict", step=step, train_on="fit")
    assert run.curve("val/fit") == run.curve("val/loss") == fitted(tmp_path / "plain").curve("val/loss")
    assert len(run.curve("train/size")) == 3


def test_the_test_loader_is_opened_only_by_an_evaluation(tmp_path):
    opened = []

    def test_set():
        opened.append(True)
        return points(5)

    data = {"train": points(16), "val": points(9, seed=1), "test": test_set}
    run = fitted(tmp_path, data=data, ema=0.5)
    assert not opened
    values = evaluated(run, 2, data=data, ema=0.5)
    assert {name.rpartition("/")[0] for name in values} == {"val", "val/ema", "test", "test/ema"}
    assert all(run.epochs[1].values[name] == values[name] for name in values if name.startswith("val"))
    assert set(evaluated(run, 2, {"loader": "train"}, data=data)) == {"train/loss", "train/accuracy"}
    job = {"checkpoint": run.path(2), "evaluating": True, "options": {"loader": "tset"}}
    assert "Did you mean test?" in error_of(tmp_path, job, data=data)


@pytest.mark.parametrize(
    ("validation", "epochs"),
    [
        ({"every": 2}, [2, 4, 5]),
        ({"after": {"metric": "lr", "below": 0.05}}, [2, 3, 4, 5]),  # and on, though the rate rises again
        ({"after": {"metric": "train/accuracy", "above": 1}}, [5]),
    ],
)
def test_when_validation_runs(tmp_path, validation, epochs):
    scheduler = {"type": "RateTable", "rates": {2: 0.01, 3: 0.1}}
    watchers = {"save": {"best": {"val/loss": "min"}}, "callbacks": {"type": "EarlyStopping", "patience": 9}}
    run = fitted(tmp_path, {"epochs": 5}, validation=validation, scheduler=scheduler, **watchers)
    assert [done.epoch for done in run.epochs if "val/accuracy" in done.values] == epochs


def test_training_and_validation_have_their_own_augmentation(tmp_path):
    model, seen = linear(), set()
    model.register_forward_pre_hook(lambda layer, inputs: seen.add((layer.training, inputs[0].mean().item())))
    fitted(tmp_path, model=model, augment={"train": [torch.ones_like, torch.neg], "val": torch.zeros_like})
    assert seen == {(True, -1), (False, 0)}


def test_an_attack_has_gradients_and_leaves_training_alone(tmp_path):
    pgd = {"type": "PGD", "epsilon": 0.5, "bounds": [-9, 9]}
    attacked = fitted(tmp_path / "attacked", model=linear, attack=pgd)
    assert attacked.curve("val/loss") == fitted(tmp_path / "plain", model=linear).curve("val/loss")
    assert attacked.curve("val/robust/accuracy")[-1] < attacked.curve("val/accuracy")[-1] - 0.2


def named(dataset):
    dataset.classes = ["=1+1", "two, or so", "três"]
    return dataset


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_predictions_are_in_row_order_and_text_stays_text(tmp_path, workers):
    inputs, labels = points(11, seed=2).tensors
    data = {"train": named(points(40)), "test": DataLoader(TensorDataset(inputs, labels), 4, shuffle=True)}
    run, model = fitted(tmp_path, model=linear, data=data), linear()
    model.load_state_dict(run.checkpoint(3)["model"])
    for suffix in ("pt", "csv"):
        evaluated(run, 3, {"predictions": tmp_path / f"out.{suffix}"}, workers, model=linear, data=data)
    stored = torch.load(tmp_path / "out.pt", weights_only=True)
    torch.testing.assert_close(stored["output"], model(inputs).detach())
    assert torch.equal(stored["target"], labels)
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()))
    names = ["'=1+1", "two, or so", "três"]
    assert [row["prediction"] for row in rows] == [names[index] for index in model(inputs).argmax(1)]
    assert [row["target"] for row in rows] == [names[index] for index in labels]
    assert [float(row["output_2"]) for row in rows] == pytest.approx(stored["output"][:, 2].tolist())


def test_unlabelled_rows_are_predicted_by_the_weights_that_were_scored(tmp_path):
    inputs = points(5).tensors[0]
    data = {"train": points(40), "val": points(9), "test": TensorDataset(inputs)}
    settings = {"model": linear, "data": data, "ema": 0.9}
    run, ema = fitted(tmp_path, {"metric": "val/ema/accuracy"}, **settings), linear()
    ema.load_state_dict(run.checkpoint(3)["ema"])
    values = evaluated(run, 3, {"predictions": tmp_path / "out.pt"}, **settings)
    torch.testing.assert_close(torch.load(tmp_path / "out.pt"), {"output": ema(inputs).detach()})
    assert "val/accuracy" in values and "test/accuracy" not in values


def test_a_checkpoint_refuses_data_with_other_classes(tmp_path):
    run = fitted(tmp_path, data={"train": named(points(16))})
    assert run.checkpoint(1)["trial"]["state"]["classes"][2] == "três"
    other = named(points(16))
    other.classes.reverse()
    job = {"checkpoint": run.path(1), "evaluating": True}
    assert "the checkpoint has the classes" in error_of(tmp_path, job, data={"train": other})
