"""Several ranks on real gloo, without Ray."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader

from tests.harness import run_trial
from tune.distributed.context import DistContext
from tune.trial.sharding import shard


def shares(loader, size, even, epoch=1):
    ranks = [DistContext(rank=rank, size=size) for rank in range(size)]
    return [shard(loader, rank, even, 0, lambda: epoch, in_step=lambda: False) for rank in ranks]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 40), st.integers(1, 7), st.integers(2, 5), st.sampled_from(["rows", "batches", "list"]))
def test_shares_cover_every_row_and_even_ones_take_equal_steps(rows, batch, size, kind):
    batches = [list(range(start, min(start + batch, rows))) for start in range(0, rows, batch)]
    loader = {
        "rows": DataLoader(range(rows), batch, shuffle=True),
        "batches": DataLoader(range(rows), batch_sampler=batches),
        "list": batches,
    }[kind]
    exact, even = shares(loader, size, False), shares(loader, size, True)
    assert sorted(int(row) for share in exact for part in share for row in part) == list(range(rows))
    assert {int(row) for share in even for part in share for row in part} == set(range(rows))
    assert len({len(list(share)) for share in even}) == 1
    assert all(len(share) == len(list(share)) for share in exact + even)


def test_the_order_changes_with_the_epoch_and_with_each_pass():
    loader = DataLoader(range(100), 100, shuffle=True)
    first, again, second = (shares(loader, 2, True, epoch)[0] for epoch in (1, 1, 2))
    order = next(iter(first)).tolist()
    assert order == next(iter(again)).tolist() != next(iter(second)).tolist()
    assert order != next(iter(first)).tolist()


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_seven_rows_score_the_same_on_any_number_of_workers(tmp_path, workers):
    def train(params, trial):
        rows = torch.tensor([1.0, 2, 4, 8, 16, 32, 63])
        own = list(trial.shard(DataLoader(rows, 3), even=False))
        for batch in own:
            trial.report({"score": batch.double().mean()}, weight=len(batch))
        trial.report({"median": trial.gather(torch.cat(own)).median(), "ranks": sum(trial.gather(1))})

    values = run_trial(train, tmp_path, workers=workers).epochs[0].values
    assert values == {"score": 18, "median": 8, "ranks": workers}


def test_ten_rows_on_three_workers_with_only_rank_0_validating(tmp_path):
    def train(params, trial):
        model = trial.prepare(nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        rows = torch.randn(10, 2)
        for _ in trial.epochs():
            model.train()
            for batch in trial.shard(DataLoader(rows, 2, shuffle=True)):
                optimizer.zero_grad()
                (model(batch) - model(batch + 1)).square().mean().backward()
                optimizer.step()
            model.eval()
            state = torch.cat([tensor.flatten().float() for tensor in model.state_dict().values()])
            states = trial.gather(state[None])
            if trial.rank == 0:
                with torch.no_grad():
                    trial.report({"score": model(rows).mean(), "spread": (states - state).abs().max()})

    run = run_trial(train, tmp_path, workers=3)
    assert len(set(run.curve("score"))) == 3
    assert run.curve("spread") == [0, 0, 0]


def test_preparing_again_after_unfreezing_trains_the_new_parameters_together(tmp_path):
    def train(params, trial):
        model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1))
        model = trial.prepare(model)
        trial.keep(model=model)
        for epoch in trial.epochs():
            if epoch == 2:
                model = trial.prepare(model.requires_grad_(True))
            model(torch.randn(4, 2)).sum().backward()
        gradients = trial.gather(trial.unwrap(model)[0].weight.grad[None])
        assert gradients[0].any() and torch.equal(gradients[0], gradients[1])

    assert "0.weight" in run_trial(train, tmp_path, workers=2).checkpoint(3)["model"]


def test_a_rank_that_leaves_alone_is_an_error_not_a_hang(tmp_path):
    def train(params, trial):
        for _ in trial.epochs():
            if trial.rank == 1:
                break

    assert (
        "only some ranks left the loop" in run_trial(train, tmp_path, workers=2, may_fail=True).exited.error
    )


@pytest.mark.parametrize("shuffle", [random.shuffle, np.random.shuffle])
def test_shares_cover_every_row_when_a_sampler_shuffles_outside_torch(shuffle):
    class Shuffled:
        def __iter__(self):
            order = list(range(100))
            shuffle(order)
            return iter(order)

    before = random.getstate(), np.random.get_state()[1].tolist()
    rows = [
        int(row) for share in shares(DataLoader(range(100), sampler=Shuffled()), 2, True) for row in share
    ]
    assert sorted(rows) == list(range(100)) != rows
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


@pytest.mark.parametrize("options", [{}, {"broadcast_buffers": False}, {"forward_sync_buffers": False}])
def test_each_rank_keeps_its_own_buffers_if_it_asks_to(tmp_path, options):
    def train(params, trial):
        model = trial.prepare(nn.BatchNorm1d(1), **options)
        model(torch.randn(4, 1) + 9 * trial.rank).sum().backward()
        trial.report({"score": len(set(trial.gather(trial.unwrap(model).running_mean).tolist()))})

    assert run_trial(train, tmp_path, workers=2).curve("score") == [2 if options else 1]
