"""A checkpoint gives back what it was given, or refuses it."""

import argparse
import dataclasses
import enum
import io
import itertools
import random
from collections import Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from torch import nn

from tests.harness import resume, run_trial
from tune.checkpoint.codec import GENERATORS, Target, generator_state, join, split

Step = namedtuple("Step", "state reward")


@dataclasses.dataclass(frozen=True, slots=True)
class Progress:
    steps: object
    more: object = None


class Phase(enum.IntEnum):
    WARM = 1


class Attributes(dict):
    pass


class Bounded(list):
    def __init__(self, limit):
        self.limit = limit


def round_trip(value):
    file = io.BytesIO()
    torch.save(split(value, "value"), file)
    file.seek(0)
    return join(*torch.load(file, weights_only=True), Target(torch.device("cpu")))


def described(value):
    """Comparable with ==, types and all."""
    if isinstance(value, GENERATORS):
        content = described(generator_state(value))
    elif torch.is_tensor(value):
        content = value.dtype, value.requires_grad, value.tolist()
    elif isinstance(value, np.ndarray | np.generic):
        content = value.dtype, value.shape, repr(value.tolist())
    elif dataclasses.is_dataclass(value):
        content = [described(getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif hasattr(value, "items"):
        content = [(described(key), described(item)) for key, item in value.items()]
    elif isinstance(value, set | frozenset):
        content = sorted(repr(described(item)) for item in value)
    elif isinstance(value, list | tuple | deque):
        content = getattr(value, "maxlen", None), [described(item) for item in value]
    else:
        content = repr(value)
    return type(value), content


KEYS = st.text(max_size=3) | st.integers(2, 2**200) | st.sampled_from([Phase.WARM, np.int8(-1), Step(1, 2)])
LEAVES = (
    KEYS
    | st.floats()
    | st.binary(max_size=3)
    | arrays.arrays(arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), arrays.array_shapes(min_dims=0))
    | st.sampled_from([None, True, 1j, Path("a/b"), np.float32(0.1), np.str_("cat"), np.zeros((0, 3))])
    | st.sampled_from([torch.ones(2), nn.Parameter(torch.ones(1)), torch.ones(1, requires_grad=True)])
    | st.sampled_from([np.arange(4)[::-1], np.array([[1], None], object), np.zeros(2, "i4,f8")])
    | st.sampled_from([np.random.default_rng(1), np.random.RandomState(1), random.Random(1)])
    | st.sampled_from([torch.Generator().manual_seed(1), Counter("aab"), argparse.Namespace(lr=1)])
    | st.sets(KEYS, max_size=3)
    | st.frozensets(KEYS, max_size=3)
)


def containers(inner):
    lists, dicts = st.lists(inner, max_size=3), st.dictionaries(KEYS, inner, max_size=3)
    return st.one_of(
        lists,
        dicts,
        *(lists.map(kind) for kind in (tuple, deque, lambda items: deque(items, 5))),
        *(dicts.map(kind) for kind in (OrderedDict, Attributes, UserDict, lambda d: defaultdict(list, d))),
        *(st.builds(kind, inner, inner) for kind in (Step, Progress)),
    )


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.recursive(LEAVES, containers, max_leaves=6))
def test_values_come_back_with_their_types(value):
    assert described(round_trip(value)) == described(value)


def test_a_default_dict_keeps_its_default():
    table = round_trip(defaultdict(lambda: defaultdict(lambda: np.zeros(2))))
    table["a"]["b"] += 1
    assert (table["a"]["b"].tolist(), table["a"]["c"].tolist(), dict(table["d"])) == ([1, 1], [0, 0], {})
    assert round_trip(defaultdict(list)).default_factory is list


def itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    "value",
    [
        object(),
        (i for i in range(3)),
        itertools.count(),
        Bounded(3),
        defaultdict(random.Random(0).random),
        {Path("a"): 1, "a": 2},
        np.ma.masked_array([1]),
        itself(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_not_come_back_is_refused_at_the_first_epoch(tmp_path, value):
    def train(params, trial):
        trial.keep(model=nn.Linear(1, 1))
        trial.state["mine"] = value
        for epoch in trial.epochs():
            trial.report({"score": 1} if epoch == 3 else {})

    run = run_trial(train, tmp_path, checkpoint_every=3, may_fail=True)
    assert not run.epochs and run.exited.error.startswith("TypeError: trial.state")


def test_a_resume_fills_the_objects_that_set_up_made_even_of_local_classes(tmp_path):
    def train(params, trial):
        Seen = namedtuple("Seen", "epoch draw")
        generator, rng = torch.Generator().manual_seed(0), np.random.default_rng(0)
        trial.keep(generator=generator)
        memory = trial.state.setdefault("memory", deque(maxlen=3))
        trial.state["rng"], trial.state["counts"] = rng, (counts := np.zeros(2, np.int16))
        for epoch in trial.epochs():
            memory.append(Seen(epoch, torch.rand(1, generator=generator).item() + rng.random()))
            counts += 1
            assert all(type(seen) is Seen for seen in memory)
            trial.report({"score": sum(seen.draw for seen in memory) + counts.sum()})

    first = run_trial(train, tmp_path / "parts", epochs=6, halt_after=2)
    second = resume(train, first, halt_after=4)
    assert first.curve("score") + second.curve("score") == run_trial(train, tmp_path, epochs=4).curve("score")
    assert second.checkpoint(4)["trial"]["state"]["counts"].tolist() == [4, 4]
    assert [seen[0] for seen in second.checkpoint(4)["trial"]["state"]["memory"]] == [2, 3, 4]
