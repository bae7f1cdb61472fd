import pytest

from tests.sweeps import space_in
from tune import InputError
from tune.backends.ray.capacity import plan_slots
from tune.config import load_space

GPU_SERVER = {"CPU": 16, "GPU": 2}


def plan(nodes, concurrency=None, **resources):
    return plan_slots(load_space(space_in("unused", resources=resources, concurrency=concurrency)), nodes)


@pytest.mark.parametrize(
    ("nodes", "resources", "slots", "gpus"),
    [
        ([{"CPU": 8}], {}, 8, 0),
        ([{"CPU": 8}], {"concurrency": 3}, 3, 0),
        ([{"CPU": 3}, {"CPU": 3}], {"cpus": 2}, 2, 0),
        ([{"CPU": 3}, {"CPU": 3}], {"workers": 2}, 3, 0),
        ([{"CPU": 4}, GPU_SERVER], {}, 2, 1),
        ([GPU_SERVER], {"gpus": 0}, 16, 0),
        ([GPU_SERVER], {"gpus": 0.4}, 4, 0.4),
        ([GPU_SERVER, GPU_SERVER], {"workers": 4}, 1, 1),
    ],
)
def test_as_many_as_fit(nodes, resources, slots, gpus):
    fitted = plan(nodes, **resources)
    assert (fitted.slots, fitted.gpus) == (slots, gpus)


@pytest.mark.parametrize(
    ("others", "asked", "slots", "gpus"),
    [([], "auto", 8, 0), ([{"CPU": 4}], "auto", 12, 0), ([GPU_SERVER], "auto", 3, 1), ([], 1, 1, 1)],
)
def test_auto_takes_the_cpus_if_the_only_gpu_is_one_that_torch_cannot_use(others, asked, slots, gpus):
    space = load_space(space_in("unused", resources={"gpus": asked}))
    fitted = plan_slots(space, [{"CPU": 8, "GPU": 1}, *others], unusable=1)
    assert (fitted.slots, fitted.gpus) == (slots, gpus)


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"cpus": 17}, "needs 17 CPUs and 1 GPU, but the cluster's nodes have 16 CPUs and 2 GPUs"),
        ({"gpus": 4}, "needs 1 CPU and 4 GPUs"),
        ({"workers": 3}, "cannot share a GPU .NCCL"),
        ({"workers": 2, "gpus": 0.5}, "NCCL cannot put two ranks of one trial on one GPU"),
    ],
)
def test_what_can_never_fit_is_an_error(resources, message):
    with pytest.raises(InputError, match=message):
        plan([GPU_SERVER], **resources)
