"""Tests that need only torch, pytest and the frameworks, and no network.

A trainable for several workers must be a function at the top of its module, since there is no cloudpickle.
"""

import pickle

import pytest
import torch

from tests import harness


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """For `run_trial(device=...)`. The run on the CPU keeps a test honest where there is no GPU."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    return request.param


@pytest.fixture(autouse=True)
def without_cloudpickle(monkeypatch):
    monkeypatch.setattr(harness, "pickled", pickle.dumps)
