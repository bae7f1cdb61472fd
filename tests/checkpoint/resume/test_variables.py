"""What a resume has lost is found wherever the loop can reach it, and nothing else is."""

import gc
import itertools
import random
import textwrap

import pytest
import torch

from tests.harness import resume, run_trial
from tune.checkpoint.resume.comparison import names_in
from tune.checkpoint.resume.digests import of_buffer

LOOP = """
import collections, copy, dataclasses, functools, itertools, logging, os, random
import numpy as np, pandas as pd, torch, tune
from torch import nn
from tqdm import tqdm
from torch.utils.data import DataLoader, DistributedSampler
{top}

def train(params, trial):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout(0.1))
    optimizer = torch.optim.Adam(model.parameters())
    trial.keep(model=model, optimizer=optimizer)
    {set_up}
    for epoch{target} in {epochs}:
        optimizer.zero_grad()
        loss = model(torch.randn(4, 2)).square().mean()
        loss.backward()
        optimizer.step()
        {epoch}
        trial.report({{"score": loss}})
"""
HALF_KEPT = """
class Ema:
    def __init__(self): self.calls, self.value = 0, torch.zeros(1)
    def state_dict(self): return {{name: vars(self)[name] for name in {}}}
    def load_state_dict(self, state): vars(self).update(state)
"""
EMA = "ema = Ema(); trial.keep(ema=ema)", "ema.calls += 1; ema.value += 1"
ROW = "@dataclasses.dataclass\nclass Row:\n    x: object"
COUNTER = "def counter():\n    n = 0\n    def tick():\n        nonlocal n; n += 1\n    return tick"
# By the name that the warning gives, or what is harmless: the module's code, the set-up, and each epoch.
LOSSY = {
    "step": ("", "step = 0", "step += 1; print(step)"),
    "best": ("", "best = 9.0", "best = min(best, loss.item())"),
    "calls": ("calls = 0\ndef log():\n    global calls; calls += 1", "", "log()"),
    "tick.n": (COUNTER, "tick = counter()", "tick()"),
    "grow.seen": ("def grow(seen=[]): seen.append(1)", "", "grow()"),
    "grow.size": ("def grow(): grow.size += 1\ngrow.size = 0", "", "grow()"),
    "Ramp.step": ("class Ramp:\n    step = 0", "", "Ramp.step += 1"),
    "ema.calls": (HALF_KEPT.format(["value"]), *EMA),
    "box": ("class Box: pass", "box = Box()", "box.made_in_training = 1"),
    "box.n": ("@dataclasses.dataclass(slots=True)\nclass Box:\n    n: int", "box = Box(0)", "box.n += 1"),
    "counts": ("", "counts = collections.Counter()", "counts['a'] += 1"),
    "table": ("", "table = dict.fromkeys(range(9000), 0)", "table[4321] += 1"),
    "weights": ("", "weights = torch.zeros(2**20)", "weights[12346] += 1"),
    "visits": ("", "visits = np.zeros((999, 999)).T[::2]", "visits[123, 456] += 1"),
    "frame": ("", "frame = pd.DataFrame({'x': [1.0]})", "frame['x'] *= 2"),
    "steps": ("", "steps = itertools.count()", "next(steps)"),
    "stream": ("", "stream = (n for n in range(9))", "next(stream)"),
    "draw": ("", "draw = np.random.default_rng(0).random", "draw()"),
    "add": ("", "add = functools.partial(list.append, [])", "add(1)"),
    "text": ("", "text = open(__file__)", "text.readline()"),
    "data": ("@functools.cache\ndef data(): return [0]", "data()", "data()[0] += 1"),
    "model.2.p": ("", "", "model[2].p *= 2"),
    "model.0.bias": ("", "", "model[0].bias.requires_grad_(False)"),
    "model.0.hooks": ("", "", "model[0].register_forward_hook(lambda *_: None)"),
    "model.seen": ("", "model.register_buffer('seen', torch.zeros(1), persistent=False)", "model.seen += 1"),
    "tick.n ": (COUNTER, "optimizer.register_step_post_hook(lambda *_, f=counter(): f())", ""),
    "group": ("", "group = optimizer.param_groups[0]; trial.keep(again=optimizer)", "print(group)"),
    "decay": ("", "decay = torch.optim.lr_scheduler.StepLR(optimizer, 5)", "decay.step()"),
    "optimizer.gradients": ("", "", "model(torch.randn(4, 2)).square().sum().backward()"),
    "base": (
        "",
        "base = optimizer.param_groups[0]['lr']",
        "optimizer.param_groups[0]['lr'] = base / 2",
    ),
    "first": ("", "first = copy.deepcopy(model[0])", "first(torch.ones(2))"),
    "copies": (
        "def copied(model): return [model[0].bias.clone() for _ in range(300)]",
        "copies = []; copies.extend(copied(model))",
        "copies[0]",
    ),
    "anchor": ("def note():\n    global anchor; anchor = 1", "", "note()"),
    "model._k": ("", "model._k = 1", "model._k += 1"),
    "optimizer.k": ("", "optimizer.k = 1", "optimizer.k += 1"),
    "bar": ("", "bar = tqdm(total=9)", "bar.update()"),
    "loader": ("", "loader = DataLoader([1], num_workers=1, persistent_workers=True)", "[*loader]"),
    "bank": ("", "bank = torch.zeros(999, 999)", "bank.data[123, 457] += 1"),
    "pairs": ("", "pairs = [[n, 'cat'] for n in range(300_000)]", "pairs[234_567][0] += 1"),
    "rows": (ROW, "rows = [Row(torch.zeros(2)) for _ in range(999)]", "rows[501].x[1] += 1"),
    "layers": ("", "layers = [nn.Dropout() for _ in range(300)]", "layers[151].p /= 2"),
    "cycle": ("", "cycle = [0] * 300; cycle[0] = cycle", "cycle[1] += 1"),
    "labels": ("", "labels = pd.DataFrame({'y': ['a'] * 9999})", "labels.loc[5001, 'y'] += 'b'"),
    "objects": (ROW, "objects = np.array([Row(0), Row(0)])", "objects[1].x += 1"),
    "mapped": (
        "",
        "mapped = np.memmap(trial.folder.parent / 'm', mode='w+', shape=10**6)",
        "mapped[123_457] += 1",
    ),
    "os.environ": ("", "", "os.environ['PHASE'] = 'late'"),
    "torch.backends": ("", "torch.backends.cudnn.benchmark = False", "torch.backends.cudnn.benchmark = True"),
    "thaw": (
        "",
        "decay = torch.optim.lr_scheduler.StepLR(optimizer, 9); trial.keep(decay=decay); "
        "gone = decay.last_epoch; thaw = gone + 5",
        "decay.step(); print(epoch > thaw)",
    ),
    "low": ("", "", "low = min(low, 1) if 'low' in locals() else 2"),
    "high": ("", "", "try: high += 1\n        except NameError: high = 0"),
    "late()": ("@tune.cache\ndef late(): return [0]", "", "if epoch == 2: late()[0] += 1"),
}
HARMLESS = {
    "nothing": ("", "", ""),
    "a whole state_dict": (HALF_KEPT.format(["value", "calls"]), *EMA),
    "a list in trial.state": ("", "seen = trial.state.setdefault('seen', [])", "seen.append(1)"),
    "a counter that set-up derives": ("", "step = trial.epoch - 1", "step += 1"),
    "a name that the loop assigns first": ("", "loss, epoch = None, 0", ""),
    "a time from set-up": ("import time", "began = time.time()", "print(time.time() - began)"),
    "the global generators": (
        "from random import shuffle\nfrom numpy.random import rand",
        "",
        "shuffle([1, 2]), rand()",
    ),
    "a logger": ("log = logging.getLogger('mine')", "", "log.info('hello')"),
    "a file that is written": ("", "notes = open(trial.folder / 'notes', 'a')", "print(1, file=notes)"),
    "a cache that fills": ("@functools.cache\ndef data(n): return torch.ones(n)", "", "data(epoch)"),
    "a sampler's epoch": ("", "sampler = DistributedSampler([1], 1, 0)", "sampler.set_epoch(epoch)"),
    "a score from set-up that is not read again": ("", "before = model[0].weight.sum().item()", ""),
    "a long list of examples": (ROW, "rows = [(Row(np.ones(2)), {n}, model) for n in range(999)]", "rows[0]"),
    "a table": ("", "frame = pd.DataFrame({'x': [1.0] * 999, 'y': [['a']] * 999})", "frame.x.sum()"),
    "a cached result that the loop asks for": ("@tune.cache\ndef late(): return [0]", "", "late()"),
    "a library's own variable": ("", "os.environ.get('PHASE')", "os.environ.update({'A B': 'c'})"),
    "integers that set-up does not take from kept things": (
        "",
        "size = len([*model.parameters()]); began = trial.epoch",
        "print(size, began)",
    ),
    "evaluation mode": ("", "", "model.eval()"),
    "a kept scheduler": (
        "",
        "decay = torch.optim.lr_scheduler.StepLR(optimizer, 1); trial.keep(decay=decay)",
        "decay.step()",
    ),
}
_names = itertools.count()


def lost_by(folder, top, set_up, epoch, epochs="trial.epochs()", target="", **options):
    path = folder / f"loop_{next(_names)}.py"
    parts = {
        "top": textwrap.dedent(top),
        "set_up": set_up,
        "epoch": epoch,
        "epochs": epochs,
        "target": target,
    }
    path.write_text(LOOP.format(**parts))
    first = run_trial(str(path), folder, halt_after=2, compares_variables=True, **options)
    # Under another name, so that its module starts afresh, as it does in a new process.
    again = path.rename(folder / f"loop_{next(_names)}.py")
    return names_in(resume(str(again), first, compares_variables=True, **options).exited.lost)


@pytest.mark.parametrize("name", LOSSY)
def test_it_is_named(tmp_path, name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    lost = lost_by(tmp_path, *LOSSY[name])
    assert lost and (name.endswith(" ") or all(one.startswith(name) for one in lost)), lost


@pytest.mark.parametrize("case", HARMLESS)
def test_it_raises_no_alarm(tmp_path, case):
    assert lost_by(tmp_path, *HARMLESS[case]) == []


@pytest.mark.parametrize(
    ("epochs", "is_lost"),
    [
        ("zip(trial.epochs(), [1, 2, 3])", True),
        ("zip(tqdm(trial.epochs()), [1, 2, 3])", True),
        ("enumerate(trial.epochs())", True),
        ("enumerate(tqdm(trial.epochs()))", True),
        ("enumerate(trial.epochs(), trial.epoch)", False),
    ],
)
def test_what_only_the_for_statement_holds_is_found(tmp_path, epochs, is_lost):
    assert lost_by(tmp_path, "", "", "", epochs, ", _") == ["the_zip_or_enumerate_around_the_loop"] * is_lost


NOTES = "notes = trial.folder / 'notes'"
APPEND = "with open(notes, 'a') as file: file.write('.')"
IN_A_FORK = "if not os.fork(): os._exit(not notes.read_text())\n        os.wait()"


@pytest.mark.parametrize(
    ("set_up", "epoch", "is_ahead", "is_lost"),
    [
        (NOTES, f"{APPEND}\n        notes.read_text()", False, False),
        (NOTES, f"{APPEND}\n        notes.read_text()", True, True),
        (NOTES, f"{APPEND}\n        {IN_A_FORK}", True, True),
        (NOTES, APPEND, True, False),
        (NOTES, "notes.write_text(str(epoch)); notes.read_text()", True, False),
        (f"{NOTES}; notes.write_text('')", f"{APPEND}\n        notes.read_text()", False, True),
        (f"{NOTES}; notes.exists() and notes.read_text()", APPEND, True, True),
    ],
    ids=["in step", "ahead", "read by a fork", "only written", "written anew", "emptied", "read in set-up"],
)
def test_a_file_that_is_not_the_checkpoints_counts_if_it_is_read(tmp_path, set_up, epoch, is_ahead, is_lost):
    path = tmp_path / f"loop_{next(_names)}.py"
    path.write_text(LOOP.format(top="", set_up=set_up, epoch=epoch, epochs="trial.epochs()", target=""))
    first = run_trial(str(path), tmp_path, halt_after=2, compares_variables=True)
    if is_ahead:
        (tmp_path / "files/notes").write_text("...")
    again = resume(str(path), first, compares_variables=True)
    assert (again.exited.lost, len(again.epochs)) == ((("trial.folder/notes",), 0) if is_lost else ((), 1))


def test_a_tensors_digest_changes_with_any_element_and_is_the_same_for_a_copy():
    draw = random.Random(0)
    for dtype in (torch.uint8, torch.bool, torch.bfloat16, torch.float32, torch.int64, torch.complex128):
        for size in (1, 7, 300, 601):
            whole = torch.zeros(size + 1, 3, size, dtype=dtype)
            for view in (whole, whole[1:], whole.permute(2, 0, 1), whole[:, 1], whole[0, 0, 0]):
                before, place = of_buffer(view), tuple(map(draw.randrange, view.shape))
                view.data[place] = 1
                assert of_buffer(view) != before, (dtype, view.shape)
                view.data[place] = 0
                assert of_buffer(view) == before
            assert of_buffer(whole) == of_buffer(whole.clone())


def test_a_progress_bar_around_the_loop_raises_no_alarm(tmp_path):
    assert lost_by(tmp_path, "", "bar = tqdm(trial.epochs())", "bar.set_postfix(a=epoch)", "bar") == []


@pytest.mark.slow
def test_what_transformers_notes_at_the_first_batch_raises_no_alarm(tmp_path):
    top = "from transformers import BertConfig, BertForSequenceClassification as Bert"
    set_up = "bert = Bert(BertConfig(hidden_size=12, num_hidden_layers=0))"
    assert lost_by(tmp_path, top, set_up, "bert(torch.tensor([[1]]), labels=torch.tensor([1]))") == []


@pytest.mark.slow
def test_what_only_another_rank_loses_is_found(tmp_path):
    assert lost_by(tmp_path, "", "n = 0", "n += trial.rank", workers=2) == ["n"]


def test_a_break_closes_the_loop_at_once_with_no_garbage_collection(tmp_path):
    def train(params, trial):
        trial.keep(model=(model := torch.nn.Linear(1, 1)))
        for _ in trial.epochs():
            torch.nn.init.ones_(model.weight)
            trial.report({"score": 1})
            break
        torch.nn.init.zeros_(model.weight)

    gc.disable()
    try:
        run = run_trial(train, tmp_path, compares_variables=True)
    finally:
        gc.enable()
    assert run.checkpoint(1)["model"]["weight"].item() == 1
