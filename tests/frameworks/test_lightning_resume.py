"""A Lightning trial resumes through Lightning's hooks, and its checkpoint holds what was scored."""

import contextlib
import copy

import lightning as L
import pytest
import torch
from lightning.pytorch import callbacks as stock
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.tuner import Tuner
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR, OneCycleLR, ReduceLROnPlateau
from torch.utils.data import DataLoader

from tests.frameworks.pausing import assert_equal, assert_resumes_exactly, evaluated, run_straight
from tests.harness import resume, run_trial
from tune.frameworks.lightning import TrialCallback, trainer_options

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

X = torch.linspace(-3, 3, 128)[:, None]
TRAIN, VAL = X[::2], X[1::2]


class Net(L.LightningModule):
    def __init__(self, lr=0.02, batch_size=16):
        super().__init__()
        self.lr, self.batch_size = lr, batch_size
        self.backbone = nn.Sequential(nn.Linear(1, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.1))
        self.head = nn.Linear(8, 1)

    def loss(self, x):
        return nn.functional.mse_loss(self.head(self.backbone(x)), x.sin())

    def training_step(self, x):
        self.log("train_loss", loss := self.loss(x))
        return loss

    def validation_step(self, x):
        self.log("val_loss", self.loss(x))

    def test_step(self, x):
        self.log("test_loss", self.loss(x))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam([p for p in self.parameters() if p.requires_grad], self.lr)
        return [optimizer], [ExponentialLR(optimizer, 0.9)]

    def train_dataloader(self):
        return DataLoader(TRAIN, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(VAL, 64)

    test_dataloader = val_dataloader


def make_trainer(trial, *callbacks, **options):
    options = {"max_epochs": trial.max_epochs, "enable_model_summary": False, **options}
    return L.Trainer(callbacks=[*callbacks, TrialCallback(trial)], **options, **trainer_options(trial))


def fitting(*callbacks, net=Net, **options):
    def train(params, trial):
        model, trainer = net(), make_trainer(trial, *copy.deepcopy(callbacks), **copy.deepcopy(options))
        trainer.fit(model)
        if trial.evaluating:
            trial.report({"after_fit": model.eval().loss(VAL)})
            trainer.test(model, verbose=False)

    return train


def assert_scored_weights(train, run, net=Net):
    """The entry `model` gives the score with no help from Lightning, and `tune.evaluate` gives it too."""
    for done in (run.epochs[1], run.epochs[-1]):
        score, model = done.values["val_loss"], net().eval()
        model.load_state_dict(run.checkpoint(done.epoch)["model"])
        assert model.loss(VAL).item() == score
        values = evaluated(train, run, done.epoch)
        assert (values["val_loss"], values["after_fit"], values["test_loss"]) == (score, score, score)


class Ema(L.Callback):
    """Swaps its average in around validation, and saves nothing."""

    def setup(self, trainer, module, stage):
        if stage == "fit":
            self.average = copy.deepcopy(module.state_dict())

    def on_train_batch_end(self, trainer, module, *_):
        self.update(module)

    def update(self, module):
        for name, tensor in module.named_parameters():
            self.average[name].lerp_(tensor.detach(), 0.2)

    def swap(self, trainer, module):
        present = copy.deepcopy(module.state_dict())
        module.load_state_dict(self.average)
        self.average = present

    on_validation_start = on_validation_end = swap


class EmaInHooks(Ema):
    def on_save_checkpoint(self, trainer, module, checkpoint):
        checkpoint["ema"] = self.average

    def on_load_checkpoint(self, trainer, module, checkpoint):
        self.average = checkpoint["ema"]


class EmaInState(Ema):
    def state_dict(self):
        return self.average

    def load_state_dict(self, state):
        self.average = state


class EmaAfterValidation(EmaInState):
    """By the time of the checkpoint, its average is no longer the one that was scored."""

    def on_train_epoch_end(self, trainer, module):
        self.update(module)


class EmaInStep(Net):
    """As with torch_ema."""

    def __init__(self):
        super().__init__()
        self.ema = Ema()
        self.ema.setup(None, self, "fit")

    def on_before_zero_grad(self, optimizer):
        self.ema.update(self)

    @contextlib.contextmanager
    def averaged(self):
        self.ema.swap(None, self)
        yield
        self.ema.swap(None, self)

    def validation_step(self, x):
        with self.averaged():
            super().validation_step(x)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["ema"] = self.ema.average

    def on_load_checkpoint(self, checkpoint):
        self.ema.average = checkpoint["ema"]


class RawAndEmaInStep(EmaInStep):
    def validation_step(self, x):
        with self.averaged():
            self.log("ema_loss", self.loss(x))
        self.log("val_loss", self.loss(x))


class Unfreezing(stock.BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.backbone, train_bn=False)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.backbone, optimizer)


class Plateau(Net):
    def configure_optimizers(self):
        optimizer = torch.optim.Adam([p for p in self.parameters() if p.requires_grad], self.lr)
        scheduler = ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}


class OneCycle(Net):
    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        scheduler = OneCycleLR(optimizer, 0.05, total_steps=self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Constant(Net):
    def configure_optimizers(self):
        return torch.optim.Adam([p for p in self.parameters() if p.requires_grad], self.lr)


class TwoOptimizers(Net):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, x):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.loss(x))
            optimizer.step()

    def on_train_epoch_end(self):
        for scheduler in self.lr_schedulers():
            scheduler.step()

    def configure_optimizers(self):
        optimizers = [torch.optim.Adam(part.parameters(), self.lr) for part in (self.backbone, self.head)]
        return optimizers, [ExponentialLR(optimizer, 0.5) for optimizer in optimizers]


class WithObjects(Net):
    def __init__(self, activation=nn.Tanh, criterion=nn.MSELoss(), transform=lambda x: x):  # noqa: B008
        super().__init__()
        self.save_hyperparameters()

    def on_load_checkpoint(self, checkpoint):
        assert checkpoint["hyper_parameters"]["activation"] is nn.Tanh


class Growing(Net):
    """Its checkpoint loads only if `on_load_checkpoint` comes first."""

    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(0))

    def on_train_epoch_start(self):
        self.seen = torch.cat([self.seen, torch.ones(1)])

    def on_load_checkpoint(self, checkpoint):
        self.seen = torch.empty_like(checkpoint["state_dict"]["seen"])

    def validation_step(self, x):
        self.log("val_loss", self.loss(x) + self.seen.sum() + self.current_epoch + self.global_step)


class Resampling(Net):
    def train_dataloader(self):
        return DataLoader(TRAIN[torch.randperm(64)[:48]], 16, shuffle=True)


class OwnGenerator(Net):
    def train_dataloader(self):
        return DataLoader(TRAIN, 16, shuffle=True, generator=torch.Generator().manual_seed(1))


class Cursor:
    """A stateful loader, with an order of its own in each pass."""

    def __init__(self):
        self.served = 0

    def __len__(self):
        return 4

    def __iter__(self):
        order = torch.randperm(64, generator=torch.Generator().manual_seed(self.served // 4))
        for rows in order.split(16)[self.served % 4 :]:
            self.served += 1
            yield TRAIN[rows]

    def state_dict(self):
        return {"served": self.served}

    def load_state_dict(self, state):
        self.served = state["served"]


class Stateful(Plateau):
    def train_dataloader(self):
        return Cursor()


class Counting(L.Callback):
    """Lets the number of times that each hook ran change the weights."""

    count = 0

    def tick(self, *_):
        self.count += 1

    on_validation_end = on_train_epoch_start = on_train_epoch_end = tick

    def on_train_batch_end(self, trainer, module, *_):
        module.head.bias.data += 0.001 * self.count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


BY_STEPS = {"max_epochs": None, "max_steps": 99, "val_check_interval": 3, "check_val_every_n_epoch": None}
CASES = {
    "WeightAveraging": ([stock.WeightAveraging()], {}),
    "EMAWeightAveraging": ([stock.EMAWeightAveraging(decay=0.8, update_every_n_steps=3)], {}),
    "StochasticWeightAveraging": ([stock.StochasticWeightAveraging(0.05, 2, annealing_epochs=3)], {}),
    "an average in the hooks": ([EmaInHooks()], {}),
    "an average in the state dict": ([EmaInState()], {}),
    "an average that moves after validation": ([EmaAfterValidation()], {}),
    "an average inside validation_step": ([], {"net": EmaInStep}),
    "an average beside the scored weights": ([], {"net": RawAndEmaInStep}),
    "BaseFinetuning": ([Unfreezing()], {"net": Constant}),
    "BackboneFinetuning": ([stock.BackboneFinetuning(2)], {"net": Constant}),
    "GradientAccumulationScheduler": ([stock.GradientAccumulationScheduler({0: 1, 2: 2, 4: 3})], {}),
    "Timer": ([stock.Timer("00:01:00:00")], {}),
    "LearningRateFinder": ([stock.LearningRateFinder(1e-4, 0.1, 25), stock.WeightAveraging()], {}),
    "BatchSizeFinder": ([stock.BatchSizeFinder(init_val=4, max_trials=2)], {}),
    "two optimizers": ([], {"net": TwoOptimizers}),
    "objects as hyperparameters": ([], {"net": WithObjects}),
    "a plateau, with max_steps": ([Counting()], {"net": Plateau, "max_steps": 99}),
    "a scheduler by steps": ([], {"net": OneCycle}),
    "reloaded loaders": ([], {"net": Resampling, "reload_dataloaders_every_n_epochs": 1}),
    "a loader's own generator": ([], {"net": OwnGenerator}),
    "a stateful loader": ([], {"net": Stateful}),
    "a stateful loader, inside an epoch": ([Counting(), EmaInHooks()], {"net": Stateful, **BY_STEPS}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_resume_is_exact_and_the_checkpoint_holds_what_was_scored(here, case):
    callbacks, options = CASES[case]
    train = fitting(*callbacks, **options)
    assert_scored_weights(train, assert_resumes_exactly(train, here, "val_loss"))


def test_an_average_that_saves_nothing_is_still_what_the_checkpoint_holds(here):
    train = fitting(Ema())
    assert_scored_weights(train, run_straight(train, here, "val_loss"))


def test_averaged_weights_resume_on_two_workers(here):
    def train(params, trial):
        # Ray's strategy works only inside Ray Train.
        ddp = {"accelerator": "cpu", "devices": 2, "strategy": "ddp", "plugins": [Started(trial.rank)]}
        callbacks = [TrialCallback(trial), stock.WeightAveraging()]
        L.Trainer(callbacks=callbacks, max_epochs=3, default_root_dir=trial.folder, **ddp).fit(Net())

    class Started(LightningEnvironment):
        creates_processes_externally = True

        def __init__(self, rank):
            super().__init__()
            self.local_rank = lambda: rank

        def teardown(self):
            pass

    assert_resumes_exactly(train, here, "val_loss", (2,), epochs=3, workers=2)


def test_pruned_weights_load_into_a_new_model(here):
    train = fitting(stock.ModelPruning("l1_unstructured", parameter_names=["weight"], amount=0.1))
    run = run_straight(train, here, "val_loss")
    assert_scored_weights(train, run)
    halted = run_trial(train, here, metric="val_loss", epochs=5, halt_after=2)
    assert [done.epoch for done in resume(train, halted).epochs] == [3, 4, 5]


def test_the_checkpoint_has_its_entries_and_no_second_copy_of_the_weights(here):
    checkpoint = run_straight(fitting(net=TwoOptimizers), here, "val_loss", 1).checkpoint(1)
    assert {*checkpoint} == {
        "model",
        "optimizer",
        "optimizer_1",
        "scheduler",
        "scheduler_1",
        "precision",
        "trial",
    }
    torch.optim.Adam(Net().head.parameters()).load_state_dict(checkpoint["optimizer_1"])
    assert set(checkpoint["trial"]["state"]["lightning"]["checkpoint"]["state_dict"].values()) == {None}


def test_a_compiled_part_resumes_and_has_plain_names(here):
    def net():
        model = Net()
        model.head = torch.compile(model.head, backend="eager")
        return model

    train = fitting(EmaInHooks(), net=net)
    assert_scored_weights(train, assert_resumes_exactly(train, here, "val_loss", (2,)))


def test_the_modules_hook_comes_before_its_weights_and_an_evaluation_sees_the_scored_epoch(here):
    train = fitting(net=Growing)
    run = assert_resumes_exactly(train, here, "val_loss")
    assert [evaluated(train, run, epoch)["val_loss"] for epoch in (2, 5)] == run.curve("val_loss")[1::3]


def test_a_validation_every_other_epoch_resumes(here):
    train = fitting(stock.WeightAveraging(), Counting(), check_val_every_n_epoch=2)
    assert len(assert_resumes_exactly(train, here, "val_loss", (2, 4), epochs=6).curve("val_loss")) == 3


def test_the_datamodule_and_the_precision_plugin_resume(here):
    class Data(L.LightningDataModule):
        passes = 0

        def train_dataloader(self):
            return DataLoader(TRAIN, 16)

        def val_dataloader(self):
            return DataLoader(VAL, 64)

        def on_before_batch_transfer(self, x, dataloader_idx):
            self.passes += self.trainer.training
            return x + 0.01 * self.passes

        def state_dict(self):
            return {"passes": self.passes}

        def load_state_dict(self, state):
            self.passes = state["passes"]

    def train(params, trial):
        precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 4.0, growth_interval=3))
        make_trainer(trial, plugins=[precision]).fit(Net(), Data())
        scales.append(precision.scaler.get_scale())

    scales = []
    checkpoint = assert_resumes_exactly(train, here, "val_loss", (2,)).checkpoint(5)
    assert (checkpoint["datamodule"], checkpoint["precision"]["scale"]) == ({"passes": 20}, 256)
    assert scales == [256, 16, 256]


def test_early_stopping_a_model_checkpoint_and_a_timer_go_on_where_they_were(here):
    def train(params, trial):
        saver, timer = stock.ModelCheckpoint(monitor="val_loss", mode="max"), stock.Timer()
        started_at = stock.LambdaCallback(on_fit_start=lambda *_: clocks.append(timer.time_elapsed()))
        stopping = stock.EarlyStopping("val_loss", min_delta=9, patience=3)
        make_trainer(trial, saver, timer, started_at, stopping).fit(Net())
        bests.append((saver.best_model_score.item(), [path.name for path in trial.folder.rglob("*.ckpt")]))

    bests, clocks = [], []
    curve = assert_resumes_exactly(train, here, "val_loss", (2,), epochs=9).curve("val_loss")
    assert len(curve) == 4 and bests == [(curve[1], ["epoch=1-step=8.ckpt"])] * 3 and curve[1] == max(curve)
    assert clocks[:2] == [0, 0] and clocks[2] > 0


@pytest.mark.parametrize(("accumulate", "lacks"), [(1, []), (2, [True])])
def test_inside_an_epoch_a_stateful_loader_lacks_only_accumulated_gradients(here, accumulate, lacks):
    train = fitting(net=Stateful, accumulate_grad_batches=accumulate, **BY_STEPS)
    state = run_straight(train, here, "val_loss", 1).checkpoint(1)["trial"]["state"]["lightning"]
    assert ["no gradients" in text for key, text in state.items() if key == "tune.lacks"] == lacks


@pytest.mark.parametrize(
    "before",
    [
        lambda trainer, model: Tuner(trainer).lr_find(model, min_lr=1e-4, max_lr=0.1, num_training=25),
        lambda trainer, model: Tuner(trainer).scale_batch_size(model, init_val=4, max_trials=1),
        lambda trainer, model: trainer.validate(model, verbose=False),
        lambda trainer, model: L.Trainer(max_epochs=1, barebones=True, accelerator="cpu").fit(model),
    ],
    ids=["lr_find", "scale_batch_size", "validate", "an earlier stage"],
)
def test_what_comes_before_fit_is_set_up(here, before):
    def train(params, trial):
        model, trainer = Net(), make_trainer(trial, stock.WeightAveraging())
        before(trainer, model)
        found.add((model.lr, model.batch_size))
        trainer.fit(model)

    found = set()
    run = assert_resumes_exactly(train, here, "val_loss", (2,))
    assert len(run.epochs) == 5 and evaluated(train, run, 3)["val_loss"] == run.curve("val_loss")[2]
    assert len(found) == 1 and not list(here.rglob("*.ckpt"))
    assert run.checkpoint(1)["optimizer"]["param_groups"][0]["initial_lr"] == found.pop()[0]


def test_the_trials_checkpoint_outranks_the_one_that_fit_starts_from(here):
    def train(params, trial):
        make_trainer(trial, max_epochs=9).fit(Net(), ckpt_path=here / "start.ckpt")

    earlier = L.Trainer(max_epochs=1, barebones=True, accelerator="cpu")
    earlier.fit(Net())
    earlier.save_checkpoint(here / "start.ckpt")
    run = assert_resumes_exactly(train, here, "val_loss", (2,))
    assert run.checkpoint(1)["scheduler"]["last_epoch"] == 2
    assert evaluated(train, run, 3)["val_loss"] == run.curve("val_loss")[2]


def test_an_evaluation_needs_no_fit(here):
    def train(params, trial):
        trainer = make_trainer(trial, stock.WeightAveraging())
        (trainer.validate if trial.evaluating else trainer.fit)(model := Net())
        weights.append(model.state_dict())

    weights = []
    run = run_straight(train, here, "val_loss")
    assert evaluated(train, run, 2) == {"val_loss": run.curve("val_loss")[1]}
    assert_equal(weights[1], run.checkpoint(2)["model"])


@pytest.mark.parametrize("new_trainer", [False, True])
def test_a_second_fit_is_named_in_the_error(here, new_trainer):
    def train(params, trial):
        model, trainer = Net(), make_trainer(trial, max_epochs=1)
        trainer.fit(model)
        (make_trainer(trial) if new_trainer else trainer).fit(model)

    error = run_trial(train, here, metric="val_loss", may_fail=True).exited.error
    assert error.startswith("RuntimeError: trainer.fit was called a second time") and "epochs()" not in error


def test_fit_inside_a_loop_of_ones_own_is_named_in_the_error(here):
    def train(params, trial):
        for _ in trial.epochs():
            make_trainer(trial).fit(Net())

    assert "remove your own trial.epochs()" in run_trial(train, here, may_fail=True).exited.error
