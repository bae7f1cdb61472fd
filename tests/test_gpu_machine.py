"""`pytest -m gpu` on a machine that has only torch, pytest and the frameworks."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ABSENT = re.compile(
    r"ray\b|mlflow|optuna|pydantic|_?hypothesis|cloudpickle|(pytest_)?xdist|sklearn|scikit_learn|wandb|.*\.pth"
)
BOTH_RUNS = """
import gc, pytest
gc.set_threshold(100_000)
on_the_cpu = "(trainer and outside) or lightning or meet_anew"
raise SystemExit(pytest.main(["-m", "gpu"]) or pytest.main(["tests/gpu", "-m", "not gpu", "-k", on_the_cpu]))
"""


@pytest.mark.slow
def test_the_gpu_tests_are_collected_and_run_without_the_products_own_requirements(tmp_path):
    for entry in Path(pytest.__file__).parents[1].iterdir():
        if not ABSENT.match(entry.name):
            (tmp_path / entry.name).symlink_to(entry)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env |= {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [sys.executable, "-S", "-c", BOTH_RUNS],
        cwd=ROOT,
        env=env,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "test_gpus.py needs the whole product, which lacks ray, mlflow, optuna, pydantic" in done.stdout
    assert re.search(r"tests/gpu/test_gather.py.*needs CUDA", done.stdout)
    assert re.search(r"= \d+ passed, \d+ deselected", done.stdout), done.stdout
