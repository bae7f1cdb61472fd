"""What a trial changes in its process is put back."""

import builtins
import logging
import multiprocessing
import os
import signal
import sys
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from tests.harness import run_trial
from tune.trial import switches

backends = torch.backends
# For each: how a script changes it, and how to read it.
HABITS = {
    "fp32_precision": ("backends.fp32_precision = 'tf32'", "backends.cuda.matmul.fp32_precision"),
    "matmul precision": (
        "torch.set_float32_matmul_precision('medium')",
        "backends.mkldnn.matmul.fp32_precision",
    ),
    "allow_tf32": ("backends.cuda.matmul.allow_tf32 = True", "backends.cuda.matmul.allow_tf32"),
    "reduction": (
        "backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False",
        "backends.cuda.matmul.allow_fp16_reduced_precision_reduction",
    ),
    "cudnn": ("backends.cudnn.enabled = False", "backends.cudnn.enabled"),
    "cudnn tf32": ("backends.cudnn.allow_tf32 = False", "backends.cudnn.conv.fp32_precision"),
    "cudnn benchmark": ("backends.cudnn.benchmark = True", "backends.cudnn.benchmark"),
    "flash attention": ("backends.cuda.enable_flash_sdp(False)", "backends.cuda.flash_sdp_enabled()"),
    "math attention": ("backends.cuda.enable_math_sdp(False)", "backends.cuda.math_sdp_enabled()"),
    "fast path": ("backends.mha.set_fastpath_enabled(False)", "backends.mha.get_fastpath_enabled()"),
    "device": ("torch.set_default_device('meta')", "torch.empty(1).device"),
    "dtype": ("torch.set_default_dtype(torch.float64)", "torch.empty(1).dtype"),
    "autocast": ("torch.set_autocast_enabled('cpu', True)", "(torch.eye(2) @ torch.eye(2)).dtype"),
    "determinism": (
        "torch.use_deterministic_algorithms(True, warn_only=True)",
        "torch.get_deterministic_debug_mode()",
    ),
    "anomalies": ("torch.set_anomaly_enabled(True)", "torch.is_anomaly_enabled()"),
    "denormals": ("torch.set_flush_denormal(True)", "torch.tensor(1e-30).mul(1e-10).item()"),
    "dynamo": ("torch._dynamo.config.suppress_errors = True", "torch._dynamo.config.suppress_errors"),
    "inductor": ("torch._inductor.config.max_autotune = True", "torch._inductor.config.max_autotune"),
    "stance": ("torch.compiler.set_stance('force_eager')", "torch._dynamo.eval_frame._stance.stance"),
    "hook": ("nn.modules.module.register_module_forward_hook(lambda *_: 7)", "nn.Identity()(1)"),
    "replaced function": ("nn.functional.relu = mine", "nn.functional.relu.__name__"),
    "print": ("builtins.print = mine", "print.__name__"),
    "environment": ("os.environ['MINE'] = '1'; del os.environ['PATH']", "dict(os.environ)"),
    "numpy": ("np.seterr(all='raise')", "np.geterr()"),
    "warnings": ("warnings.simplefilter('error')", "[*warnings.filters]"),
    "logging": ("logging.disable(logging.ERROR)", "logging.getLogger('mine').isEnabledFor(logging.ERROR)"),
    "logger": ("logging.getLogger('mine').setLevel(5)", "logging.getLogger('mine').level"),
    "signal": ("signal.signal(signal.SIGUSR1, mine)", "signal.getsignal(signal.SIGUSR1)"),
    "stdout": ("sys.stdout = sys.stderr", "sys.stdout"),
    "start method": (
        "multiprocessing.set_start_method('spawn', True)",
        "multiprocessing.get_start_method(True)",
    ),
    "pyplot": (
        "pyplot.figure(); pyplot.rc('font', size=3)",
        "pyplot.get_fignums(), pyplot.rcParams['font.size']",
    ),
    "mlflow": (
        "mlflow.set_tracking_uri('sqlite:///mine.db')",
        "mlflow.is_tracking_uri_set(), dict(os.environ)",
    ),
}


def mine(*_):
    pass


@pytest.mark.parametrize("habit", HABITS)
def test_it_is_put_back(tmp_path, habit):
    import mlflow
    import torch._inductor.config
    from matplotlib import pyplot

    modules = (builtins, logging, mlflow, multiprocessing, os, signal, sys, torch, warnings)
    names = {"np": np, "nn": nn, "backends": backends, "pyplot": pyplot, "mine": mine}
    names |= {module.__name__: module for module in modules}
    (change, read), seen = HABITS[habit], []

    def train(params, trial):
        exec(change, names)
        seen.append(eval(read, names))

    before = eval(read, names)
    assert run_trial(train, tmp_path).exited.left_changed == ()
    assert seen[0] != before == eval(read, names)


def test_tf32_by_fp32_precision_is_on_in_every_trial_that_asks_for_it(tmp_path):
    def old(params, trial):
        torch.set_float32_matmul_precision("high")

    def new(params, trial):
        backends.fp32_precision = "tf32"
        trial.report({"score": backends.cuda.matmul.fp32_precision == "tf32"})

    assert [run_trial(train, tmp_path).curve("score") for train in (new, new, old, new)] == [
        [1],
        [1],
        [],
        [1],
    ]


def test_the_switches_that_are_found_by_name_are_still_there():
    assert {"cudnn_benchmark", "cublas_allow_tf32", "flash attention"} <= switches.read_switches().keys()


def test_what_cannot_be_put_back_is_named(tmp_path):
    mode = torch.inference_mode()
    run = run_trial(lambda params, trial: mode.__enter__(), tmp_path)
    mode.__exit__(None, None, None)
    assert run.exited.left_changed == ("torch's inference mode",)


def test_every_trial_is_compiled(tmp_path):
    graphs = []

    def train(params, trial):
        def backend(graph, inputs):
            graphs.append(graph)
            return graph

        torch.compile(lambda x: x + 1, backend=backend, fullgraph=True)(torch.ones(1))

    for _ in range(10):
        run_trial(train, tmp_path)
    assert len(graphs) == 10


@pytest.mark.slow
def test_a_wandb_run_and_accelerates_state_do_not_reach_the_next_trial(tmp_path):
    import wandb
    from accelerate import Accelerator

    def train(params, trial):
        assert wandb.run is None
        os.environ["WANDB_NAME"] = params["precision"]
        assert wandb.init(dir=tmp_path).name == params["precision"]
        assert (
            Accelerator(cpu=True, mixed_precision=params["precision"]).mixed_precision == params["precision"]
        )

    for precision in ("no", "bf16"):
        run_trial(train, tmp_path, {"precision": precision})
    assert wandb.run is None and len(list(tmp_path.glob("wandb/offline-run-*"))) == 2
