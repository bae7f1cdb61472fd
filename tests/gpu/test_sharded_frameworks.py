"""FSDP2 and adapters under Lightning and the Hugging Face Trainer."""

import lightning.pytorch as pl
import pytest
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

from tests.frameworks.pausing import evaluated
from tests.harness import resume, run_trial
from tune import read_checkpoint
from tune.frameworks import lightning
from tune.storage.frozen import FrozenFolder

pytestmark = pytest.mark.slow

ROWS = torch.randint(0, 50, (8, 8), generator=torch.Generator().manual_seed(0))


class Module(pl.LightningModule):
    def __init__(self, sharded):
        super().__init__()
        self.sharded = sharded
        self.net = nn.Sequential(
            nn.Embedding(2**16, 64).requires_grad_(False), nn.Dropout(), nn.Linear(64, 50)
        )

    def configure_model(self):
        if self.sharded and not hasattr(self.net, "reshard"):
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def training_step(self, rows):
        return nn.functional.cross_entropy(self.net(rows).mT, rows)

    def validation_step(self, rows):
        self.log("score", self.training_step(rows), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.net[2].parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


def with_lightning(params, trial):
    options = lightning.trainer_options(trial, sharded=params["sharded"])
    callbacks = [lightning.TrialCallback(trial)]
    trainer = pl.Trainer(**options, max_epochs=3, callbacks=callbacks, enable_model_summary=False)
    trainer.fit(Module(params["sharded"]), DataLoader(ROWS, 2, shuffle=True), DataLoader(ROWS, 2))


def with_the_trainer(params, trial):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, Trainer, TrainingArguments
    from transformers.distributed import DistributedConfig

    from tune.frameworks.transformers import TrialCallback

    sharded, on_cpu = params["sharded"] and trial.world_size > 1, trial.device.type == "cpu"
    # Accelerate shards only on GPUs. On CPUs, transformers does as it loads.
    how = {"distributed_config": DistributedConfig(fsdp_size=2)} if sharded and on_cpu else {}
    model = AutoModelForCausalLM.from_pretrained(params["pretrained"], **how)
    if not params["sharded"]:
        model = get_peft_model(model, LoraConfig(r=2, task_type="CAUSAL_LM"))
    args = TrainingArguments(
        trial.folder, learning_rate=0.01, max_steps=6, eval_strategy="steps", eval_steps=2, save_steps=2,
        per_device_train_batch_size=2, per_device_eval_batch_size=2, load_best_model_at_end=True,
        save_only_model=sharded and on_cpu, use_cpu=on_cpu, fsdp=(sharded and not on_cpu) or None,
    )  # fmt: skip
    rows = [{"input_ids": row, "labels": row} for row in ROWS]
    Trainer(model, args, train_dataset=rows, eval_dataset=rows, callbacks=[TrialCallback(trial)]).train()


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=3000, **sizes)).save_pretrained(
        folder := tmp_path_factory.mktemp("base")
    )
    return str(folder)


@pytest.mark.parametrize("sharded", [False, True], ids=["frozen", "sharded"])
@pytest.mark.parametrize(("train", "metric"), [(with_lightning, "score"), (with_the_trainer, "eval_loss")])
def test_it_resumes_exactly_and_scores_the_same_on_one_process(
    tmp_path, device, pretrained, train, metric, sharded
):
    alone = {"device": device, "frozen": FrozenFolder(tmp_path / "frozen")}
    job, params = alone | {"workers": 1 + sharded}, {"sharded": sharded, "pretrained": pretrained}
    straight = run_trial(train, tmp_path / "straight", params, metric=metric, mode="min", **job)
    first = run_trial(train, tmp_path / "resumed", params, metric=metric, mode="min", halt_after=1, **job)
    rest = resume(train, first, **job)
    curve = straight.curve(metric)
    assert len(curve) == 3 and first.curve(metric) + rest.curve(metric) == pytest.approx(curve, rel=1e-6)
    assert straight.warnings + first.warnings + rest.warnings == []
    one, other = (read_checkpoint(run.path(3))["model"] for run in (straight, rest))
    torch.testing.assert_close(dict(one), dict(other))
    assert {type(tensor) for tensor in other.values()} == {torch.Tensor}
    if train is with_lightning or not sharded:
        assert rest.path(3).stat().st_size < sum(tensor.nbytes for tensor in other.values()) / 8
    assert evaluated(train, rest, 3, **alone)[metric] == pytest.approx(curve[-1], rel=1e-5)


def test_lightnings_first_fsdp_is_refused(tmp_path, device):
    def train(params, trial):
        from lightning.pytorch.strategies import FSDPStrategy

        trainer = pl.Trainer(**lightning.trainer_options(trial), callbacks=[lightning.TrialCallback(trial)])
        trainer._accelerator_connector.strategy = FSDPStrategy()  # Lightning takes it only with a GPU
        trainer.callbacks[0].setup(trainer, Module(False), "fit")

    error = run_trial(train, tmp_path, device=device, may_fail=True).exited.error
    assert "sharded by FSDP1" in error and "sharded=True" in error
