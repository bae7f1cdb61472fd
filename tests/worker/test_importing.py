"""A trainable that is a file inside a package."""

import sys

import pytest

from tune.worker.importing import load_trainable

TRAIN = "def train(params, trial):\n    return __name__, VALUE\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    before = set(sys.modules)

    def load(trainable, files, workdir=""):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return load_trainable(str(tmp_path / trainable), tmp_path / workdir)

    yield load
    for name in set(sys.modules) - before:
        module = vars(sys.modules[name])
        if str(tmp_path) in f"{module.get('__file__')} {module.get('__path__')}":
            del sys.modules[name]


@pytest.mark.parametrize("workdir", ["", "mine", "mine/jobs", "elsewhere"])
@pytest.mark.parametrize("inits", [{}, {"mine/__init__.py": "", "mine/jobs/__init__.py": ""}])
def test_relative_imports_work(load, workdir, inits):
    files = {"mine/base.py": "VALUE = 3", "mine/jobs/near.py": "from ..base import VALUE", **inits}
    files["mine/jobs/run.py"] = "from .. import base\nfrom .near import VALUE\n" + TRAIN
    train = load("mine/jobs/run.py", files, workdir)
    assert train({}, None) == ("mine.jobs.run", 3)
    assert load("mine/jobs/run.py", {}, workdir) is train


@pytest.mark.parametrize("package", ["json", "tune", "my-project.v2"])
@pytest.mark.parametrize("init", ["__init__.py", "other.py"])
def test_the_package_may_have_any_name(load, package, init):
    files = {init: "", "base.py": "VALUE = 3", "run.py": "from .base import VALUE\n" + TRAIN}
    train = load(f"{package}/run.py", {f"{package}/{name}": text for name, text in files.items()})
    assert train({}, None)[1] == 3 and load(f"{package}/run.py", {}) is train
    assert hasattr(sys.modules["json"], "dumps") and hasattr(sys.modules["tune"], "InputError")


def test_a_file_without_relative_imports_is_a_script(load):
    files = {"mine/__init__.py": "1 / 0", "mine/near.py": "VALUE = 3"}
    files["mine/a_script.py"] = "from near import VALUE\n" + TRAIN
    assert load("mine/a_script.py", files)({}, None) == ("a_script", 3)
