"""The advice on sharing a GPU."""

import re
from dataclasses import replace

import pytest

from tests.sweeps import simulate, space_in
from tune.backends.ray.capacity import plan_slots
from tune.config import load_space
from tune.driver.controller import Controller
from tune.driver.trainable_checks import advice
from tune.protocol.messages import GpuUse

GIGABYTE = 2**30


def use(peak, total=24, cpus=16, gpus=1):
    return GpuUse(int(peak * GIGABYTE), total * GIGABYTE, cpus, gpus)


def space(**settings):
    return load_space(space_in("unused", **{"trials": 100} | settings))


@pytest.mark.parametrize(
    ("uses", "settings", "fit"),
    [
        ([use(4)], {}, 4),
        ([use(1), use(5), use(2)], {}, 3),
        ([use(4, total=80), use(1, total=16)], {}, 2),
        ([use(0.1, total=80)], {}, 8),
        ([use(0.1, total=7)], {}, 6),  # the CUDA contexts fill it
        ([use(9)], {}, None),  # two would fit, but with no margin
        ([use(4, cpus=6)], {"resources": {"cpus": 2}}, 3),
        ([use(4, cpus=1.5)], {}, None),
        ([use(4, gpus=2)], {"concurrency": 4}, 2),
        ([use(4, gpus=2)], {"concurrency": 2}, None),
        ([use(4, gpus=8)], {"trials": 8}, None),
        ([use(4)], {"resources": {"gpus": 0.5}}, 4),
        ([use(4)], {"resources": {"gpus": 0.25}}, None),
        ([use(4)], {"resources": {"workers": 2}}, None),
        ([use(4)], {"resources": {"gpus": 2}}, None),
    ],
)
def test_the_advised_share_gives_as_many_trials_as_fit(uses, settings, fit):
    text = advice(space(**settings), uses)
    if fit is None:
        assert text is None
        return
    share, said = re.search(r"resources.gpus=([\d.]+) would run (\d+) on each", text).groups()
    planned = plan_slots(space(resources={"gpus": float(share)}), [{"CPU": 100, "GPU": 1}])
    assert int(said) == planned.slots == fit
    assert ("CPUs" in text) == (uses[0].cpus_per_gpu == 6)


@pytest.mark.parametrize(
    ("trials", "error", "gigabytes"),
    [(12, None, ["3.5"]), (3, None, ["1.0"]), (12, "CUDA out of memory", [])],
)
def test_a_sweep_advises_once_unless_memory_has_run_out(tmp_path, monkeypatch, trials, error, gigabytes):
    on_exit, said = Controller.on_exit, []

    def on_a_gpu(controller, attempt, exits):
        number = attempt.job.trial.number
        exited = replace(exits[0], gpu=use(number / 2))
        on_exit(controller, attempt, [replace(exited, error=error) if number == 4 else exited])

    monkeypatch.setattr(Controller, "on_exit", on_a_gpu)
    simulate(tmp_path, lambda params, epoch: params["x"], trials=trials, asha=False, warn=said.append)
    assert re.findall(r"at most ([\d.]+) GB of a GPU's 24 GB", "\n".join(said)) == gigabytes
