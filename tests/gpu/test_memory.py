"""Which GPU memory, left behind by trials, counts as a leak."""

import weakref
from types import SimpleNamespace

import pytest
import torch

from tune.trial.devices import GpuMemory, keeps_growing, size_of

MEGABYTE = 2**20
GPU = torch.device("cuda", 0)


@pytest.fixture
def allocate(device, monkeypatch):
    """Makes a tensor of so many megabytes. On the CPU, the live ones stand in for CUDA's count."""
    made = []

    def allocate(megabytes):
        tensor = torch.empty(
            megabytes * MEGABYTE, dtype=torch.uint8, device=GPU if device == "cuda" else "cpu"
        )
        made.append(weakref.ref(tensor))
        return tensor

    if device == "cpu":
        stand_ins = dict.fromkeys(("synchronize", "empty_cache", "reset_peak_memory_stats"), lambda *_: None)
        stand_ins["is_initialized"] = lambda: True
        stand_ins["get_device_properties"] = lambda _: SimpleNamespace(total_memory=2**34)
        stand_ins["memory_allocated"] = lambda _: sum(one().nbytes for one in made if one() is not None)
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
    return allocate


def test_a_cached_model_and_garbage_are_no_leak_but_growth_is(allocate):
    kept = [allocate(128)]
    # A share of 1 GB beside what earlier tests hold, of which about 64 MB may leak.
    memory = GpuMemory([GPU], fraction=(1024 * MEGABYTE + torch.cuda.memory_allocated(GPU)) / size_of(GPU))

    def leaks_after_a_trial_that_keeps(megabytes):
        cycle = [allocate(96)]
        cycle.append(cycle)
        del cycle
        kept.append(allocate(megabytes))
        assert memory.clean_up()
        return memory.leaks

    verdicts = [leaks_after_a_trial_that_keeps(megabytes) for megabytes in (0, 0, 0, 96, 96)]
    assert verdicts == [False, False, False, False, True]


@pytest.mark.parametrize(
    ("held", "leak"),
    [
        ([70, 70, 70], False),  # a large base model
        ([0, 30, 30], False),  # the first trial failed before it had loaded one
        ([20, 20, 40, 40], False),  # a second one
        ([40, 80], True),  # a second one that leaves little room
        ([30, 10, 30], False),
        ([0, 2, 4, 6, 8], False),
        ([0, 2, 4, 6, 8, 10], True),
        ([0, 10, 20], True),
    ],
)
def test_what_counts_as_growth(held, leak):
    assert keeps_growing(held, share=100) == leak
