"""Frozen weights are stored once, adapters load in peft, and a cached base is shared safely."""

import copy
import shutil

import pytest
import torch
from torch import nn

from tests.forks import attempts
from tests.frameworks.pausing import evaluated
from tests.harness import changed, resume, run_trial
from tune import read_checkpoint
from tune.checkpoint import adapters
from tune.storage.frozen import FrozenFolder
from tune.worker.messages import Placement

ROWS = torch.arange(32).reshape(4, 8)


def network(rows=2**16, base=0):
    """With 2**16 rows, the frozen embedding has 16 MB."""
    model = nn.Sequential(nn.Embedding(rows, 64), nn.Linear(64, 1))
    nn.init.normal_(model[0].weight, generator=torch.Generator().manual_seed(base)).requires_grad_(False)
    return model


def train(params, trial):
    model = trial.prepare(network(params.get("rows", 2**16), params.get("base", 0)))
    optimizer = torch.optim.Adam(model.parameters(), params.get("lr", 0.1))
    trial.keep(model=model, optimizer=optimizer)
    if params.get("average"):
        trial.keep(average=(average := copy.deepcopy(model).requires_grad_(False)))
    rows = ROWS.to(trial.device)
    for epoch in trial.epochs():
        model[0].requires_grad_(epoch == params.get("thaw"))
        optimizer.zero_grad()
        model(rows).pow(2).mean().backward()
        optimizer.step()
        if params.get("average"):
            average[0].weight.data[7, 3] += 1
        trial.report({"score": model(rows).pow(2).mean()})
    if trial.evaluating:
        trial.report({"score": model(rows).pow(2).mean()})


@pytest.fixture
def job(tmp_path, device):
    return {"device": device, "frozen": FrozenFolder(tmp_path / "frozen")}


def test_large_frozen_weights_are_stored_once_for_all_trials(tmp_path, job):
    one = run_trial(train, tmp_path / "one", **job)
    (stored,) = tmp_path.glob("frozen/*")
    written = stored.stat()
    other = run_trial(train, tmp_path / "other", {"lr": 0.01}, halt_after=1, **job)
    rest = resume(train, other, **job)
    assert [path.stat().st_ino for path in tmp_path.glob("frozen/*")] == [written.st_ino]
    assert max(path.stat().st_size for path in tmp_path.glob("*/epochs/*.pt")) < 20_000
    assert (tmp_path / "other/frozen.txt").read_text().splitlines()[:-1] == [
        stored.stem
    ] and not rest.warnings

    model = network(base=5)
    model.load_state_dict(read_checkpoint(one.path(3))["model"])
    assert model(ROWS).pow(2).mean().item() == pytest.approx(one.curve("score")[-1], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("params", "options", "entry"),
    [
        ({"rows": 2**15}, {}, "model"),
        ({}, {"whole_checkpoints": True}, "model"),
        ({"thaw": 2}, {}, "model"),
        ({"average": True}, {}, "average"),
    ],
    ids=["small", "asked for", "trained for one epoch", "changed with no gradient"],
)
def test_other_weights_stay_in_the_checkpoint(tmp_path, job, params, options, entry):
    straight = run_trial(train, tmp_path / "straight", params, **job | options)
    rest = resume(
        train, run_trial(train, tmp_path / "b", params, halt_after=2, **job | options), **job | options
    )
    weights = [run.checkpoint(3)[entry]["0.weight"] for run in (straight, rest)]
    torch.testing.assert_close(*weights)
    assert not rest.warnings


def test_a_cast_after_keep_changes_nothing_and_a_later_copy_has_only_its_frozen_part_left_out(tmp_path, job):
    def cast_and_copy(params, trial):
        model = trial.prepare(network())
        model[1].large = nn.Parameter(torch.zeros(2**23, device=trial.device))
        trial.keep(model=model)
        model.to(torch.bfloat16)
        for epoch in trial.epochs():
            model[1].large.data += 1
            trial.keep(copy=copy.deepcopy(model).requires_grad_(False))
            trial.report({"score": epoch})

    rest = resume(cast_and_copy, run_trial(cast_and_copy, tmp_path, halt_after=1, **job), **job)
    stored = rest.checkpoint(3)
    assert [*stored["model"]] == [*stored["copy"]] == ["1.weight", "1.bias", "1.large"]
    assert len([*tmp_path.glob("frozen/*")]) == 1 and not rest.warnings


def test_a_resume_notices_that_the_frozen_weights_have_changed(tmp_path, job):
    straight = run_trial(train, tmp_path / "straight", **job)
    first = run_trial(train, tmp_path / "resumed", halt_after=1, **job)
    first.job = changed(first.job, params={"base": 1})
    rest = resume(train, first, **job)
    assert rest.curve("score") == pytest.approx(straight.curve("score")[1:], rel=1e-6)
    (warning,) = rest.warnings
    assert "frozen weights of model have changed since a checkpoint was taken (0.weight)" in warning

    shutil.rmtree(tmp_path / "frozen")
    assert (
        "needs the frozen weight 0.weight of model" in resume(train, first, may_fail=True, **job).exited.error
    )
    assert evaluated(train, straight, 3, **job)["score"] == pytest.approx(straight.curve("score")[-1])


BASE = """
import tune, torch
from peft import *
from transformers import GPT2Config, GPT2LMHeadModel

ROWS = torch.arange(32).reshape(4, 8)

def load():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        sizes = {"vocab_size": 3000, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
        return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))

@tune.cache
def base():
    print("loading the base")
    return load()

CONFIGS = {
    "lora": lambda: LoraConfig(r=2, fan_in_fan_out=True, task_type="CAUSAL_LM"),
    "dora and a whole layer": lambda: LoraConfig(
        r=4, fan_in_fan_out=True, use_dora=True, target_modules=["c_fc"], modules_to_save=["ln_f"]
    ),
    "embedding": lambda: LoraConfig(r=2, target_modules=["wpe"]),
    "prompt": lambda: PromptTuningConfig(num_virtual_tokens=3, task_type="CAUSAL_LM"),
}

def score(model):
    rows = ROWS.to(model.device)
    return model.eval()(input_ids=rows, labels=rows).loss

def train(params, trial):
    assert base().config.pad_token_id is None
    base().config.pad_token_id = 1
    model = trial.prepare(get_peft_model(base(), CONFIGS[params["kind"]]()))
    if params.get("thaw"):
        base().transformer.wte.weight.requires_grad_(True)
    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], 0.05)
    trial.keep(model=model, optimizer=optimizer)
    for _ in trial.epochs():
        optimizer.zero_grad()
        score(model).backward()
        if params.get("thaw"):
            base().transformer.wte.weight.grad[1:] = base().transformer.wte.weight.grad[0, ::2] = 0
        optimizer.step()
        trial.report({"score": score(model)})
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_one_cached_base_serves_every_kind_of_adapter_and_each_loads_in_peft(tmp_path, device):
    from peft import PeftModel

    pytest.importorskip("cloudpickle")
    (tmp_path / "adapted.py").write_text(BASE)
    exec(BASE, plain := {})
    with attempts(tmp_path / "adapted.py", tmp_path, placement=Placement((device,))) as run:
        frozen = FrozenFolder(tmp_path / "frozen")
        runs = [run({"kind": kind}, epochs=2, frozen=frozen) for kind in plain["CONFIGS"]]
        thawed = run({"kind": "lora", "thaw": True}, epochs=2, frozen=frozen)
        again = run({"kind": "lora"}, epochs=2, frozen=frozen)
    assert sum(log.read_text().count("loading the base") for log in tmp_path.glob("*/log.txt")) == 1
    assert again.curve("score") == pytest.approx(runs[0].curve("score"), rel=1e-6)
    assert "wte.weight is trained but" in thawed.warnings[0]

    base_bytes = sum(weight.nbytes for weight in plain["load"]().parameters())
    assert sum(torch.load(path).nbytes for path in tmp_path.glob("frozen/*")) <= base_bytes
    for run in runs:
        assert not run.warnings and run.path(2).stat().st_size < base_bytes / 8
        stored = read_checkpoint(run.path(2))
        adapters.write(
            stored["trial"]["adapters"]["model"], stored["model"], run.job.files.folder.path / "adapter"
        )
        loaded = PeftModel.from_pretrained(
            plain["load"](), run.job.files.folder.path / "adapter", torch_device="cpu"
        )
        assert plain["score"](loaded).item() == pytest.approx(run.curve("score")[-1], rel=1e-5)
        assert run.curve("score")[1] < run.curve("score")[0] - 3e-4


@pytest.mark.slow
def test_every_part_with_an_adapter_is_written_and_what_none_holds_is_named(tmp_path, job):
    from peft import LoraConfig, PeftModel, get_peft_model

    def tower():
        torch.manual_seed(0)
        return nn.Sequential(nn.Sequential(nn.Linear(2, 2)))

    def towers(params, trial):
        config = LoraConfig(r=1, target_modules=["0.0"], init_lora_weights=False)
        model = nn.ModuleDict({name: get_peft_model(tower(), config) for name in "ab"} | {"head": tower()})
        model["b"].base_model.model[0] = torch.compile(model["b"].base_model.model[0], backend="eager")
        trial.keep(model=model)
        trial.report({"score": model["b"](torch.ones(2)).sum()})

    run = run_trial(towers, tmp_path, **job)
    stored = read_checkpoint(run.path(1))
    adapters.write(stored["trial"]["adapters"]["model"], stored["model"], tmp_path / "adapter")
    assert sorted(path.name for path in (tmp_path / "adapter").iterdir()) == ["a", "b"]
    loaded = PeftModel.from_pretrained(tower(), tmp_path / "adapter/b", torch_device="cpu")
    assert loaded(torch.ones(2)).sum().item() == pytest.approx(run.curve("score")[0])
    assert [text.partition(" is trained but")[0] for text in run.warnings] == ["head.0.0.weight"]
