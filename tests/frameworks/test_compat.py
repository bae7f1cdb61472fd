"""What we lean on in Lightning and in the Hugging Face `Trainer`."""

import inspect
from functools import partial

import lightning.pytorch as pl
import pytest
import torch
import transformers
from torch.utils.data import DataLoader

from tune.frameworks import lightning_compat as compat
from tune.frameworks import transformers_compat


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return self.layer(batch).sum()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_lightning_goes_through_the_replaced_steps_and_has_the_private_state():
    loader, module, steps, accumulating = DataLoader(torch.ones(2, 1)), Module(), [], []
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, accumulate_grad_batches=2, barebones=True)

    def step(name, *args, **kwargs):
        steps.append(name)
        result = getattr(compat, f"plain_{name}")(trainer, *args, **kwargs)
        if name == "batch":
            accumulating.append(compat.is_accumulating(trainer))
            assert compat.training_loaders(trainer) == [loader] and compat.training_has_length(trainer)
        return result

    names = ("restore", "epoch", "batch", "validation_step")
    compat.intercept(trainer, **{name: partial(step, name) for name in names})
    trainer.fit(module, loader, loader)
    assert steps == ["restore", "epoch", "batch", "batch", "validation_step", "validation_step"]
    assert accumulating == [True, False] and compat.reload_epochs(trainer) == [0, 0]

    # Setting an attribute that Lightning has dropped would pass in silence.
    assert trainer.fit_loop._combined_loader_states_to_load == []
    checkpoint = compat.dump_checkpoint(trainer)
    checkpoint["state_dict"]["layer.bias"] = torch.tensor([7.0])
    compat.restore_checkpoint(trainer, checkpoint)
    assert module.layer.bias.item() == 7
    compat.drop_checkpoint(trainer)
    compat.forget_checkpoint_path(trainer)
    trainer.fit_loop.restarting = True
    compat.forget_restart(trainer)
    assert not (trainer.fit_loop.restarting or trainer.fit_loop.epoch_loop.restarting or trainer.ckpt_path)


def test_lightning_takes_a_loader_with_a_state_dict_for_stateful():
    stateful = type("Loader", (), {"state_dict": print, "load_state_dict": print})
    assert compat.is_stateful(stateful()) and not compat.is_stateful(DataLoader([1]))


def test_lightning_marks_a_compiled_module():
    assert "_compiler_ctx" in vars(Module())


class Model(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}


def make_trainer(folder, *callbacks):
    args = transformers.TrainingArguments(
        folder, use_cpu=True, max_steps=1, save_strategy="no", report_to=[], disable_tqdm=True
    )
    data = [{"x": torch.ones(1), "labels": torch.ones(1)}]
    return transformers.Trainer(
        Model(1, 1), args, train_dataset=data, eval_dataset=data, callbacks=[*callbacks]
    )


def test_the_trainer_is_found_and_goes_through_the_wrapped_steps(tmp_path):
    found, steps = [], []

    class Finder(transformers.TrainerCallback):
        def on_init_end(self, *_, **__):
            found.append(transformers_compat.trainer_under_construction())

    def step(name, plain, *args, **kwargs):
        steps.append(name)
        return plain(*args, **kwargs)

    trainer, names = make_trainer(tmp_path, Finder()), ["train", "begin", "evaluate", "end"]
    transformers_compat.intercept(trainer, **{name: partial(step, name) for name in names})
    transformers_compat.seed_training_loader(trainer)
    trainer.train()
    assert found == [trainer] and [*dict.fromkeys(steps)] == names
    assert {name for name in trainer.evaluate() if not name.endswith(transformers_compat.TIMINGS)} == {
        "eval_loss",
        "epoch",
    }
    assert "self.get_train_dataloader()" in inspect.getsource(transformers.Trainer)


def test_the_trainer_resumes_without_weights_only_under_the_patch(tmp_path):
    trainer = make_trainer(tmp_path)
    transformers.TrainerState(train_batch_size=1).save_to_json(tmp_path / "trainer_state.json")
    with transformers_compat.resuming_without_weights(trainer):
        trainer.train(str(tmp_path))
    with pytest.raises(ValueError, match="valid checkpoint"):
        trainer.train(str(tmp_path))
