"""A Hugging Face trial resumes exactly, holds what was scored, and ends on its best model if asked to."""

import copy

import pytest
import torch
from torch import nn
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_callback import ExportableState

from tests.frameworks.pausing import assert_equal, assert_resumes_exactly, evaluated, run_straight
from tests.harness import resume, run_trial
from tune.frameworks.transformers import TrialCallback

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

X = torch.linspace(-3, 3, 64)[:, None]
ROWS = [{"x": x, "labels": x.sin()} for x in X]
# Training leads towards these labels and then past them, so the best evaluation is not the last.
HALFWAY = [{"x": x, "labels": x.sin() / 2} for x in X[1::2]]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(1, 8).requires_grad_(False)
        self.head = nn.Sequential(nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1))
        nn.init.zeros_(self.head[2].weight), nn.init.zeros_(self.head[2].bias)

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(self.head(self.frozen(x)), labels)}


def make_trainer(trial, *callbacks, model_init=None, **options):
    options = {"max_steps": 3 * trial.max_epochs, "eval_strategy": "steps", "eval_steps": 3, **options}
    sizes = {"per_device_eval_batch_size": 32, "save_steps": 3, "use_cpu": True}
    args = TrainingArguments(trial.folder, learning_rate=0.012, **sizes, **options)
    data = {"train_dataset": ROWS[::2], "eval_dataset": HALFWAY}
    model = None if model_init else Net()
    return Trainer(model, args, **data, model_init=model_init, callbacks=[TrialCallback(trial), *callbacks])


def score_of(weights):
    model = Net().eval()
    model.load_state_dict(weights)
    return model(X[1::2], X[1::2].sin() / 2)["loss"].item()


class Ema(TrainerCallback, ExportableState):
    def on_train_begin(self, args, state, control, model, **_):
        self.average, self.swapped = copy.deepcopy(model.state_dict()), False

    def on_step_end(self, args, state, control, model, **_):
        for name, tensor in model.state_dict().items():
            self.average[name].lerp_(tensor, 0.5)
        if control.should_evaluate:
            self.swap(model)

    def on_evaluate(self, args, state, control, model, **_):
        if self.swapped:
            self.swap(model)

    def swap(self, model):
        present = copy.deepcopy(model.state_dict())
        model.load_state_dict(self.average)
        self.average, self.swapped = present, not self.swapped

    average, swapped = None, False

    def state(self):
        return {"args": {}, "attributes": {"average": self.average}}


class Counting(TrainerCallback, ExportableState):
    """Holds its state as an argument, and lets it and the logs change the weights."""

    def __init__(self, count=0):
        self.count = count

    def on_evaluate(self, args, state, control, **_):
        self.count += 1

    def on_step_begin(self, args, state, control, model, **_):
        model.head[2].bias.data += 0.001 * (self.count + len(state.log_history))

    def state(self):
        return {"args": {"count": self.count}, "attributes": {}}


class Saving(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_save = state.global_step == 14


CASES = {
    "plain": ([], {}),
    "an average": ([Ema()], {}),
    "two callbacks of a class": (
        [Counting(), Counting(7)],
        {"restore_callback_states_from_checkpoint": True},
    ),
    "eval_on_start": ([Counting()], {"eval_on_start": True}),
    "model_init": ([], {"model_init": Net}),
    "a callback that saves": ([Saving(), Counting()], {}),
    "a plateau": ([], {"lr_scheduler_type": "reduce_lr_on_plateau", "lr_scheduler_kwargs": {"patience": 0}}),
    "accumulation, by epochs": (
        [],
        {"eval_strategy": "epoch", "gradient_accumulation_steps": 3, "max_steps": 10},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_resume_is_exact_and_the_checkpoint_holds_what_was_scored(here, case):
    def train(params, trial):
        callbacks, options = copy.deepcopy(CASES[case])
        make_trainer(trial, *callbacks, **options).train()

    run = assert_resumes_exactly(train, here, "eval_loss", (1, 2, 4))
    for epoch in (2, 5):
        score = run.curve("eval_loss")[epoch - 1]
        assert score_of(run.checkpoint(epoch)["model"]) == score == evaluated(train, run, epoch)["eval_loss"]


@pytest.mark.parametrize("callbacks", [[], [Ema()]], ids=["plain", "an average"])
@pytest.mark.parametrize("greater", [False, True])
def test_the_best_model_is_loaded_when_a_trial_completes_stops_or_is_promoted(here, callbacks, greater):
    class Last(TrainerCallback):
        def on_train_end(self, args, state, control, model, **_):
            ends.append([score_of(model.state_dict())])

    def train(params, trial):
        options = {"load_best_model_at_end": True, "greater_is_better": greater}
        trainer = make_trainer(trial, *copy.deepcopy(callbacks), Last(), **options)
        trainer.train()
        ends[-1] += [trainer.evaluate()["eval_loss"], trainer.state.best_metric]
        steps.append(trainer.state.best_global_step)

    ends, steps, best = [], [], max if greater else min
    run = assert_resumes_exactly(train, here, "eval_loss", (1, 5), epochs=6)
    curve = run.curve("eval_loss")
    bests = [best(curve[:epochs]) for epochs in (6, 1, 6, 5, 6)]
    assert ends == [[score] * 3 for score in bests] and (greater or curve[0] > min(curve) < min(curve[-2:]))
    assert steps == [3 * (curve.index(score) + 1) for score in bests]
    assert score_of(run.checkpoint(6)["model"]) == curve[-1]


def test_the_best_weights_are_stored_only_where_they_differ(here):
    def train(params, trial):
        make_trainer(trial, load_best_model_at_end=True).train()

    run = run_straight(train, here, "eval_loss", 6)
    first, last = (run.checkpoint(epoch)["trial"]["state"] for epoch in (1, 6))
    assert (first["best_weights"], set(last["best_weights"])) == ({}, {"head.2.weight", "head.2.bias"})
    assert last["training_weights"] == {} and not list(here.rglob("checkpoint-*"))


def test_without_load_best_model_at_end_the_last_model_stays(here):
    def train(params, trial):
        trainer = make_trainer(trial, metric_for_best_model="loss")
        trainer.train()
        weights.append(trainer.model.state_dict())

    weights = []
    assert_equal(run_straight(train, here, "eval_loss", 6).checkpoint(6)["model"], weights[0])


def test_early_stopping_ends_a_resumed_trial_on_its_best_model(here):
    def train(params, trial):
        trainer = make_trainer(
            trial, EarlyStoppingCallback(3), load_best_model_at_end=True, eval_on_start=True
        )
        trainer.train()
        ends.append(score_of(trainer.model.state_dict()))

    ends = []
    curve = run_straight(train, here, "eval_loss", 9).curve("eval_loss")
    halted = run_trial(train, here, metric="eval_loss", epochs=9, halt_after=len(curve) - 1)
    assert halted.curve("eval_loss") + resume(train, halted).curve("eval_loss") == curve
    assert len(curve) == curve.index(min(curve)) + 4 and ends == [min(curve)] * 2


def test_auto_find_batch_size_may_begin_again(here):
    class Small(Net):
        def forward(self, x, labels):
            if self.training and len(x) > 7:
                raise RuntimeError("CUDA out of memory.")
            return super().forward(x, labels)

    def train(params, trial):
        make_trainer(trial, model_init=Small, auto_find_batch_size=True).train()

    assert len(assert_resumes_exactly(train, here, "eval_loss", (2,)).epochs) == 5


@pytest.mark.parametrize("new_trainer", [False, True])
def test_a_second_train_is_named_in_the_error(here, new_trainer):
    def train(params, trial):
        trainer = make_trainer(trial, max_steps=3)
        trainer.train()
        (make_trainer(trial) if new_trainer else trainer).train()

    error = run_trial(train, here, metric="eval_loss", may_fail=True).exited.error
    assert (
        error.startswith("RuntimeError: trainer.train was called a second time") and "epochs()" not in error
    )


@pytest.mark.parametrize(("noise", "resumable"), [(0, [True] * 4), (1, [False, False, False, True])])
def test_with_batches_that_are_random_it_resumes_only_between_the_trainers_epochs(tmp_path, noise, resumable):
    def collate(rows):
        batch = torch.utils.data.default_collate(rows)
        return batch | {"x": batch["x"] + torch.randn(len(rows), 1)} if noise else batch

    def train(params, trial):
        trainer = make_trainer(trial)
        trainer.data_collator = collate
        trainer.train()

    run = run_trial(train, tmp_path, epochs=5, metric="eval_loss", mode="min")
    assert [done.resumable for done in run.epochs[:4]] == resumable
