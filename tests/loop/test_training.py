"""What the loop does to the weights."""

import math

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler
from torch.optim.swa_utils import update_bn
from torch.utils.data import DataLoader, IterableDataset

from tests.harness import resume, run_trial
from tests.loop.toy import assert_same, fitted, linear, logged, network, points, trainable

ON_TWO = pytest.param(2, marks=pytest.mark.slow)


@pytest.mark.parametrize("workers", [1, ON_TWO])
def test_the_weights_equal_those_of_a_hand_written_loop(tmp_path, workers):
    def by_hand(params, trial):
        model = trial.prepare(network())
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
        scheduler = lr_scheduler.CosineAnnealingLR(optimizer, T_max=3)
        trial.keep(model=model)
        loader = trial.shard(DataLoader(points(40), 8, shuffle=True))
        for _ in trial.epochs():
            for inputs, labels in loader:
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(inputs), labels)
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                trial.report({"train/loss": loss}, weight=len(labels))
            scheduler.step()

    expected = run_trial(by_hand, tmp_path / "hand", workers=workers)
    recipe = {"optimizer": {"type": "AdamW", "lr": 0.01}, "scheduler": "CosineAnnealingLR", "clip": 0.5}
    run = fitted(tmp_path / "fit", {"workers": workers}, **recipe)
    assert_same(run.checkpoint(3)["model"], expected.checkpoint(3)["model"])
    assert run.curve("train/loss") == pytest.approx(expected.curve("train/loss"))
    assert run.warnings == []


EVERYTHING = {
    "ema": 0.8,
    "swa": 3,
    "accumulate": 2,
    "precision": "float16",
    "save": {"best": {"val/loss": "min"}},
    "stages": [
        {"name": "head", "epochs": 2, "freeze": ["0", "1"], "scheduler": "OneCycleLR"},
        {"name": "plain", "epochs": 1, "optimizer": "Adamax"},
        {"name": "all", "warmup": 5, "scheduler": {"type": "MultiStepLR", "milestones": [1, 2]}},
    ],
}


@pytest.mark.parametrize(
    ("stop", "workers"), [*((stop, 1) for stop in range(1, 6)), pytest.param(2, 2, marks=pytest.mark.slow)]
)
def test_a_resumed_run_ends_like_an_unbroken_one(tmp_path, stop, workers):
    job = {"epochs": 6, "workers": workers}
    whole = fitted(tmp_path / "whole", job, **EVERYTHING)
    first = fitted(tmp_path / "broken", job | {"halt_after": stop}, **EVERYTHING)
    rest = resume(trainable(**EVERYTHING), first, workers=workers)
    assert [done.epoch for done in rest.epochs] == list(range(stop + 1, 7))
    for name in ("model", "ema", "swa"):
        assert_same(rest.checkpoint(6)[name], whole.checkpoint(6)[name])
    for name in ("scheduler", "scaler", "trial"):
        assert rest.checkpoint(6)[name] == whole.checkpoint(6)[name]
    assert [done.saved for done in first.epochs + rest.epochs] == [done.saved for done in whole.epochs]


@pytest.mark.parametrize("workers", [1, ON_TWO])
def test_accumulated_batches_train_like_one_large_batch(tmp_path, workers):
    # 22 rows leave a short last batch, which must count for less.
    same = {"model": linear, "data": {"train": points(22)}, "loader": {"shuffle": False}}
    large = fitted(tmp_path / "large", batch_size=12, **same)
    small = fitted(tmp_path / "small", {"workers": workers}, batch_size=4 // workers, accumulate=3, **same)
    torch.testing.assert_close(small.checkpoint(3)["model"], large.checkpoint(3)["model"])


def test_stages_freeze_parts_and_end_the_trial(tmp_path):
    stages = [
        {"name": "head", "epochs": 2, "freeze": "[01]"},
        {"name": "all", "epochs": 1, "optimizer": "Adam"},
    ]
    seen = []
    run = fitted(tmp_path, {"epochs": 9}, stages=stages, callbacks=lambda loop: seen.append(loop.stage))
    first, second, third = (run.checkpoint(epoch) for epoch in (1, 2, 3))
    assert seen == ["head", "head", "all"] and run.epochs[-1].last
    for name in ("0.weight", "1.running_mean", "4.weight"):
        assert torch.equal(first["model"][name], second["model"][name]) == (name != "4.weight")
        assert not torch.equal(second["model"][name], third["model"][name])
    assert [len(kept["optimizer"]["param_groups"][0]["params"]) for kept in (second, third)] == [2, 6]
    assert run.curve("lr") == [0.1, 0.1, 0.001]


def test_what_the_author_froze_stays_frozen(tmp_path):
    model = network()
    before = model[0].requires_grad_(False).weight.clone()
    fitted(tmp_path, model=model)
    assert torch.equal(model[0].weight, before)


def test_swa_is_the_mean_of_the_epochs_with_fresh_batch_norm(tmp_path):
    run = fitted(tmp_path, {"epochs": 4}, swa=0.5, loader={"shuffle": False})
    assert "swa" not in run.checkpoint(2) and len(run.curve("val/swa/accuracy")) == 2
    third, fourth = run.checkpoint(3)["model"], run.checkpoint(4)["model"]
    expected = network()
    expected.load_state_dict({name: (third[name] + fourth[name]) / 2 for name in third})
    update_bn(DataLoader(points(40), 8), expected)
    torch.testing.assert_close(run.checkpoint(4)["swa"], expected.state_dict())


def test_ema_follows_every_step_and_is_scored(tmp_path):
    class Follow:
        average = None

        def on_step(self, loop):
            weight = loop.model.weight.detach().clone()
            self.average = weight if self.average is None else 0.9 * self.average + 0.1 * weight

    follow = Follow()
    run = fitted(tmp_path, model=linear, ema=0.9, callbacks=follow)
    torch.testing.assert_close(run.checkpoint(3)["ema"]["weight"], follow.average)
    ema, (inputs, labels) = linear(), points(19, seed=1).tensors
    ema.load_state_dict(run.checkpoint(3)["ema"])
    assert run.curve("val/ema/loss")[-1] == pytest.approx(
        nn.functional.cross_entropy(ema(inputs), labels).item()
    )


def cosine(done, length):
    return 0.05 * (1 + math.cos(math.pi * done / length))


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"scheduler": {"type": "CosineAnnealingLR", "T_max": None}}, [cosine(s // 2, 3) for s in range(6)]),
        ({"scheduler": {"type": "CosineAnnealingLR", "interval": "step"}}, [cosine(s, 6) for s in range(6)]),
        (
            {"scheduler": {"type": "RateTable", "rates": {"2": 0.5, 3: 0.25}}},
            [0.1, 0.1, 0.5, 0.5, 0.25, 0.25],
        ),
        ({"scheduler": {"type": "RateTable", "factors": {1: 2, 3: 0.5}}}, [0.2] * 4 + [0.05] * 2),
        ({"warmup": 4}, [0.025, 0.05, 0.075, 0.1, 0.1, 0.1]),
        (
            {"warmup": 0.5, "scheduler": {"type": "ExponentialLR", "args": {"gamma": 0.5}}},
            [0.1 / 3, 0.2 / 3, 0.05, 0.05, 0.025, 0.025],
        ),
        ({"scheduler": lambda optimizer: lr_scheduler.StepLR(optimizer, 2)}, [0.1] * 4 + [0.01] * 2),
    ],
)
def test_the_rate_of_each_step(tmp_path, settings, rates):
    assert logged(fitted(tmp_path, batch_size=20, log_every=1, **settings), "step/lr") == pytest.approx(rates)


@pytest.mark.parametrize("length", [{}, {"epochs": None, "steps_per_epoch": None}, {"total_steps": None}])
def test_one_cycle_spans_the_trial(tmp_path, length):
    rates = logged(fitted(tmp_path, log_every=1, scheduler={"type": "OneCycleLR", **length}), "step/lr")
    assert max(rates) == pytest.approx(0.1, rel=0.1) and rates[-1] == pytest.approx(0.1 / 25 / 1e4)


@pytest.mark.parametrize(("mode", "rates"), [("max", [0.1] * 4), ("min", [0.1, 0.1, 0.01, 0.001])])
def test_a_plateau_follows_the_trials_metric_and_mode(tmp_path, mode, rates):
    run = fitted(
        tmp_path,
        {"epochs": 4, "metric": "rising", "mode": mode},
        scheduler={"type": "ReduceLROnPlateau", "patience": 0},
        callbacks=lambda loop: loop.values.update(rising=loop.epoch),
    )
    assert run.curve("lr") == pytest.approx(rates)


class Counting(IterableDataset):
    def __iter__(self):
        return (torch.full((4,), float(number)) for number in range(5))


def test_epochs_of_n_steps_go_on_through_an_ordered_loader_also_after_a_resume(tmp_path):
    seen = []

    def step(model, batch):
        seen.append(int(batch[0, 0]))
        return model(batch).square().mean() / 100

    settings = {"model": linear, "data": Counting(), "batch_size": 1, "step": step, "metrics": None}
    settings["steps_per_epoch"] = 3
    first = fitted(tmp_path, {"metric": "train/loss", "halt_after": 2}, **settings)
    resume(trainable(**settings), first)
    assert seen == [0, 1, 2, 3, 4, 0, 1, 2, 3]


def test_epochs_of_n_steps_may_be_longer_than_a_shuffled_loader(tmp_path):
    assert fitted(tmp_path, steps_per_epoch=7).checkpoint(3)["trial"]["state"]["fit"]["step"] == 21


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixed_precision_learns_and_clips_true_gradients(tmp_path, precision, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    model, types = linear(), set()
    model.register_forward_hook(lambda _, inputs, output: types.add((output.dtype, output.device.type)))
    norms = {"type": "Norms", "every": 1}
    run = fitted(
        tmp_path, {"device": device}, model=model, precision=precision, clip=1, callbacks=norms, ema=0.5
    )
    assert types == {(getattr(torch, precision), device)}
    assert run.curve("val/ema/loss")[-1] < 0.6 and logged(run, "norm/gradients")[-1] < 5
    assert bool(run.checkpoint(3)["scaler"]) == (precision == "float16")


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_compiled_model_trains_alike_and_its_checkpoint_has_no_prefix(tmp_path, workers):
    def backend(graph, _inputs):
        (tmp_path / "compiled.txt").touch()
        return graph.forward

    job, same = {"workers": workers}, {"model": linear, "accumulate": 2}
    compiled = fitted(tmp_path / "compiled", job, compile={"backend": backend}, **same)
    assert (tmp_path / "compiled.txt").exists()
    assert_same(
        compiled.checkpoint(3)["model"], fitted(tmp_path / "plain", job, **same).checkpoint(3)["model"]
    )


def test_a_nan_under_any_name_ends_the_trial_as_diverged(tmp_path):
    def step(model, batch):
        return {"total": model(batch[0]).sum() * math.nan}

    stopping = {"callbacks": "EarlyStopping", "save": {"best": {"val/loss": "min"}}}
    run = fitted(tmp_path, step=step, train_on="total", metrics=None, **stopping)
    assert len(run.epochs) == 1 and run.job.epochs.objective.divergence(run.epochs[0].values)


def test_python_objects_stand_in_for_names(tmp_path):
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scheduler = {"type": lr_scheduler.ExponentialLR(optimizer, 0.5), "interval": "step"}
    data = {"train": list(DataLoader(points(16), 8)), "val": DataLoader(points(9), 4)}
    run = fitted(tmp_path, model=model, data=data, optimizer=optimizer, scheduler=scheduler)
    assert run.curve("lr") == [2**-1, 2**-3, 2**-5]
