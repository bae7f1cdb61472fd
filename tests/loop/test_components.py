"""Components by name, and what is said about wrong ones."""

import pytest
import torch
from PIL import Image

from tests.harness import run_trial
from tests.loop.toy import error_of, fitted, points
from tune.loop.stock import PGD, ImageFolder, Normalize, RandomFlip, RandomShift, accuracy


def test_plain_values_alone_define_a_classifier_and_all_count_as_read(tmp_path):
    layers = [{"type": "LazyLinear", "out_features": 8}, {"type": "Tanh"}, {"type": "MLP", "num_classes": 3}]
    params = {
        "data": {"train": {"type": "tests.loop.toy.points", "rows": 64}},
        "model": {"type": "Sequential", "args": layers},
        "criterion": {"type": "CrossEntropyLoss", "weight": [1, 1, 2]},
        "optimizer": {"type": "torch.optim:Adam", "args": {"lr": 0.03, "betas": [0.8, 0.9]}},
        "metrics": {"accuracy": "accuracy", "top2": {"type": "accuracy", "k": 2}},
        "batch_size": 8,
        "ema": None,
    }
    run = run_trial("tune.fit", tmp_path, params, metric="train/accuracy")
    assert 0.8 < run.curve("train/accuracy")[-1] < run.curve("train/top2")[-1]
    assert run.exited.unread == ()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimiser": "SGD"}, "no setting optimiser. Did you mean optimizer?"),
        ({"save": {"evry": 2}}, "save: there is no setting evry. Did you mean every?"),
        ({"model": None}, "model is required"),
        ({"accumulate": 0}, "accumulate should be greater than 0, got 0"),
        ({"precision": "half"}, "'float32', 'bfloat16' or 'float16', got 'half'"),
        ({"augment": "RandomFlip"}, "augment should be a mapping"),
        ({"optimizer": "adamw"}, "optimizer: there is no type adamw. Did you mean AdamW?"),
        ({"optimizer": {"lr": 1}}, "optimizer needs a type beside lr"),
        (
            {"optimizer": {"type": "SGD", "momentun": 1}},
            "SGD has no argument momentun. Did you mean momentum?",
        ),
        ({"optimizer": {"type": "SGD", "lr": -1}}, "optimizer: SGD: Invalid learning rate"),
        (
            {"optimizer": {"type": "SGD", "lr": 1, "args": {"lr": 2}}},
            "lr is given both inline and under args",
        ),
        ({"model": "torch.nn.Linaer"}, "there is no torch.nn.Linaer. Did you mean Linear?"),
        ({"model": "no_such_module.Net"}, "there is no no_such_module."),
        ({"model": "MLP"}, "num_classes cannot be worked out from this data"),
        ({"scheduler": "StepLR"}, "scheduler: StepLR needs step_size"),
        ({"scheduler": {"type": "ReduceLROnPlateau", "watch": "lr"}}, "Add mode: min or mode: max"),
        ({"stages": [{"name": "a"}, {"name": "b"}]}, "stages.a.epochs is required"),
        ({"stages": [{"name": "a", "epochs": 2}, {"name": "b", "optimizer": "SDG"}]}, "stages.b.optimizer"),
        ({"freeze": "0.wieght"}, "Did you mean 0.weight?"),
        ({"freeze": "*"}, "no parameter is left to train"),
        ({"save": {"best": {"val/acuracy": "max"}}}, "Did you mean val/accuracy?"),
        ({"validation": {"after": {"metric": "train/acc", "above": 0}}}, "Did you mean train/accuracy?"),
        ({"validation": {"after": {"metric": "lr"}}}, "give either above or below"),
        ({"callbacks": type("C", (), {"on_epoch_ends": print})}, "Did you mean on_epoch_end?"),
        ({"metrics": [lambda output, target: 0]}, "metrics.0 needs a name of its own"),
        ({"step": lambda model, batch: {"total": 0}}, "train_on is loss, but the losses are total"),
        ({"step": lambda model, batch: model(batch[0]).sum()}, "Let step return (losses, output)"),
        ({"data": {"trian": points(8)}}, "data has no loader train, only trian"),
        ({"data": (points(8), points(8))}, "data needs a name for each loader"),
        ({"data": {"train": iter([])}}, "cannot be read once in each epoch"),
        ({"data": {"train": []}}, "data.train gave no batch"),
        ({"data": {"train": [{"x": 0, "y": 0}]}}, "the batch has no target, only x, y"),
        ({"loader": {"workers": 2}}, "Did you mean num_workers?"),
        ({"start_from": "missing.pt"}, "start_from: there is no file"),
    ],
)
def test_a_mistake_is_named_before_any_epoch_is_recorded(tmp_path, settings, message):
    run = fitted(tmp_path, {"may_fail": True}, **settings)
    assert run.exited.error.startswith("InputError") and message in run.exited.error
    assert not run.epochs


def test_a_failed_import_inside_the_users_module_is_not_hidden(tmp_path, monkeypatch):
    (tmp_path / "my_nets.py").write_text("import not_installed")
    monkeypatch.syspath_prepend(tmp_path)
    assert "No module named 'not_installed'" in error_of(tmp_path, model="my_nets.Net")


def photograph(folder, colours, count):
    for colour in colours:
        (folder / colour).mkdir(parents=True)
        for number in range(count):
            Image.new("RGBA" if number % 2 else "RGB", (9 + number, 12), colour).save(
                folder / colour / f"{number}.PNG"
            )
        (folder / colour / "._0.png").write_text("not an image")


def test_a_folder_of_images_is_split_by_class_with_no_overlap(tmp_path):
    photograph(tmp_path, ["red", "blue"], 10)
    splits = ImageFolder(tmp_path, size=4, val=0.2, test=0.1)
    labels = {name: [label for _, label in split.rows] for name, split in splits.items()}
    assert labels == {"train": [0] * 7 + [1] * 7, "val": [0, 0, 1, 1], "test": [0, 1]}
    assert len({path for split in splits.values() for path, _ in split.rows}) == 20
    image, label = splits["test"][1]
    assert splits["train"].classes[label] == "red" and image.shape == (3, 4, 4)
    assert image[:, 0, 0].tolist() == [1, 0, 0]


def test_a_folder_with_its_own_splits_keeps_them_and_their_labels(tmp_path):
    photograph(tmp_path / "train", ["red", "blue"], 4)
    photograph(tmp_path / "test", ["red"], 3)
    splits = ImageFolder(tmp_path, gray=True, cache=False)
    assert {name: len(split) for name, split in splits.items()} == {"train": 6, "val": 2, "test": 3}
    assert splits["test"][0][1] == 1 and splits["test"][0][0].shape == (1, 32, 32)


def test_augmentations_treat_each_image_by_itself():
    torch.manual_seed(0)
    images = torch.zeros(200, 2, 5, 7)
    images[:, :, 2, 1] = 1

    def places(changed):
        assert changed.shape == images.shape and changed.sum() == images.sum()
        return {tuple(place) for place in changed.nonzero()[:, 2:].tolist()}

    assert places(RandomShift(1)(images)) == {(row, column) for row in (1, 2, 3) for column in (0, 1, 2)}
    assert places(RandomShift(1, p=0)(images)) == {(2, 1)}
    assert places(RandomFlip()(images)) == {(2, 1), (2, 5)}
    assert Normalize([0, 1], 0.5)(images)[0, :, 2, 1].tolist() == [2, 0]


def test_pgd_reaches_the_worst_corner_of_a_linear_model_and_stays_in_bounds():
    inputs = torch.tensor([[0.5, 0.5], [0.02, 0.99]])
    attacked = PGD(0.1, random_start=True)(lambda x: x, inputs, torch.tensor([0, 0]))
    torch.testing.assert_close(attacked, torch.tensor([[0.4, 0.6], [0.0, 1.0]]))


def test_accuracy_of_one_logit_and_of_soft_targets():
    assert accuracy(torch.tensor([[2.0], [-1.0]]), torch.tensor([1, 1])).tolist() == [True, False]
    assert accuracy(torch.eye(2), torch.tensor([[0.7, 0.3], [0.6, 0.4]])).tolist() == [True, False]
