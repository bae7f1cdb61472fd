"""`tune.cache` across attempts."""

import os
import shutil

import pytest
import torch

import tune
from tests.forks import attempts
from tests.sweeps import write_project
from tune.trial import caching

pytestmark = pytest.mark.slow

CACHED = """
    import functools, random, threading, numpy as np, pandas as pd, tune
    settings = {"rows": 3}

    def noted(name):
        with open("computed", "a") as computed:
            print(name, file=computed)

    @tune.cache
    def everything(size):
        noted(f"everything{size}")
        model = nn.Sequential(nn.Embedding(size, 4), nn.Linear(4, size))
        model[1].weight = model[0].weight
        array = np.asfortranarray(np.random.rand(size, 30))
        return model, array, pd.DataFrame({"x": array[:, 0]}), lambda: random.random, [random.random()]

    @tune.cache
    def by_setting():
        noted("by_setting")
        return torch.ones(settings["rows"])

    @tune.cache
    def locked():
        noted("locked")
        return threading.Lock()

    @tune.cache
    def with_effect(words=None):
        (settings if words is None else words)["size"] = 7
        return 1

    @tune.cache
    def by_variable():
        return int(os.environ.get("ROWS", 3))

    @functools.cache
    def plain():
        return 1

    def use(size=9000):
        model, array, frame, _, numbers = everything(size)
        assert everything(size)[0] is model and model[1].weight is model[0].weight
        assert array.flags.f_contiguous
        seen = model[0].weight.sum().item() + array.sum() + frame.x.sum() + sum(numbers)
        model[0].weight.data += 1
        array[0] = frame.loc[0, "x"] = 7
        numbers.append(1)
        return seen

    def train(params, trial):
        value = eval(params["do"])
        trial.report({"score": value, "draws": torch.rand(1) + np.random.rand() + random.random()})
    """


@pytest.fixture
def run(tmp_path):
    with attempts(write_project(tmp_path, CACHED).with_name("train.py"), tmp_path) as run:

        def checked(do, **job):
            done = run({"do": do}, **job)
            assert done.exited.error is None, done.exited.traceback
            return done

        yield checked


def computed(folder):
    return (folder / "computed").read_text().split()


def test_it_is_computed_once_and_no_trial_sees_anothers_changes_or_draws(run, tmp_path):
    runs = [run("use()", seed=1), run("use()", seed=2), run("use(10)", seed=1), run("0", seed=1)]
    assert computed(tmp_path) == ["everything9000", "everything10"] and not any(one.warnings for one in runs)
    assert runs[0].curve("score") == runs[1].curve("score") != runs[2].curve("score")
    assert runs[0].curve("draws") == runs[3].curve("draws") != runs[1].curve("draws")
    shutil.rmtree(tmp_path / "cache")
    assert run("use()", seed=3).curve("score") == runs[0].curve("score")


def test_tensors_and_arrays_are_mapped_and_not_read(run):
    is_mapped = """any(
        int(line.split("-")[0], 16) <= {} < int(line.split("-")[1].split()[0], 16)
        for line in open("/proc/self/maps") if "/cache/" in line
    )"""
    for address in ("everything(9000)[0][0].weight.data_ptr()", "everything(9000)[1].ctypes.data"):
        assert run(f"(lambda at: {is_mapped.format('at')})({address})").curve("score") == [1]


def test_a_result_that_depends_on_what_a_trial_has_set_is_not_given_to_another(run, tmp_path):
    runs = [run(f"settings.update(rows={rows}) or len(by_setting())") for rows in (5, 5, 6)]
    assert [one.curve("score") for one in runs] == [[5], [5], [6]] and len(computed(tmp_path)) == 2
    assert "by_setting() can read settings, which differs" in runs[2].warnings[0]
    assert [run(f"os.environ.update(ROWS='{n}') or by_variable()").curve("score") for n in "45"] == [[4], [5]]
    doubles = run("torch.set_default_dtype(torch.float64) or everything(10)[0][0].weight.element_size()")
    assert doubles.curve("score") + run("everything(10)[0][0].weight.element_size()").curve("score") == [8, 4]


@pytest.mark.parametrize(
    ("do", "named"),
    [("with_effect() * settings['size']", "settings"), ("with_effect(w := {}) * w['size']", "argument_1")],
)
def test_a_function_that_changes_more_than_its_result_runs_in_each_trial(run, do, named):
    runs = [run(do), run(do)]
    assert [one.curve("score") for one in runs] == [[7], [7]]
    assert f"with_effect() changes {named}, so each trial computes it" in runs[0].warnings[0]


def test_what_cannot_be_stored_is_computed_in_each_trial_with_a_warning(run, tmp_path):
    runs = [run("locked().acquire(timeout=1)") for _ in range(2)]
    assert [one.curve("score") for one in runs] == [[1], [1]] and computed(tmp_path) == ["locked"] * 2
    assert "cannot store the result of locked()" in runs[0].warnings[0]


def test_a_functools_cache_that_a_trial_fills_is_named(run):
    assert run("0", judged=True).warnings == []
    (warning,) = run("plain()", judged=True).warnings
    assert "plain()" in warning and "write tune.cache" in warning


@pytest.mark.parametrize("stored", [False, True])
def test_two_functions_from_one_line_have_results_of_their_own(tmp_path, monkeypatch, stored):
    def scaled(rows):
        return tune.cache(lambda factor=1: rows * factor)

    monkeypatch.setattr(caching, "_folder", tmp_path if stored else None)
    monkeypatch.setattr(caching, "_results", {})
    monkeypatch.setattr(caching, "_warnings", [])
    ones, twos = scaled(torch.tensor(1)), scaled(torch.tensor(2))
    assert [ones(), twos(), ones(factor=3)] == [1, 2, 3] and ones() is ones()
    assert ones(1.0).is_floating_point() and not ones(1).is_floating_point()


def test_a_function_that_can_read_the_trial_is_computed_in_each(run):
    runs = [run("(lambda own: tune.cache(lambda: own.seed)())(trial)", seed=seed) for seed in (1, 2)]
    assert [one.curve("score") for one in runs] == [[1], [2]] and "can read the trial" in runs[0].warnings[0]


def test_each_rank_gets_its_own_result_and_equal_ones_share_a_file(tmp_path, monkeypatch):
    shard = tune.cache(lambda: torch.full((9,), int(os.environ["RANK"]) // 2))
    monkeypatch.setattr(caching, "_folder", tmp_path)
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setattr(caching, "_rank", rank)
        monkeypatch.setattr(caching, "_results", {})
        assert shard()[0] == rank // 2
    assert [path.stat().st_nlink for path in sorted(tmp_path.glob("*/*.pt"))] == [2, 2, 1]
