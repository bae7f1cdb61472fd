import contextlib
import gc
import os
import re
import runpy
import shutil
import signal
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests import preloaded

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    RAY_USAGE_STATS_ENABLED="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    WANDB_MODE="offline",
    WANDB_ERROR_REPORTING="false",
    # The tests' models are tiny, and idle threads of OpenMP spin.
    OMP_NUM_THREADS="1",
    GLOO_SOCKET_IFNAME="lo" if os.uname().sysname == "Linux" else "lo0",
    # Never a cluster that happens to run on this machine, and never beyond loopback.
    RAY_ADDRESS="local",
    # At Ray's usual low priority, one test's workers would starve beside another test.
    RAY_worker_niceness="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
)
os.environ.pop("MLFLOW_TRACKING_URI", None)
if preloaded.STARTUP not in (paths := os.environ.get("PYTHONPATH", "").split(os.pathsep)):
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, preloaded.STARTUP]))
runpy.run_path(f"{preloaded.STARTUP}/sitecustomize.py")
# Run inside someone's Slurm job, the tests must neither spread over its nodes nor requeue it.
for variable in [name for name in os.environ if name.startswith(("SLURM_", "SLURMD_"))]:
    del os.environ[variable]

# Under nohup, the commands that the tests send SIGHUP would inherit that it is ignored.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

preloaded.redirect_popen()

GPU_TESTS = Path(__file__).parent / "gpu"
# The product's own requirements. The tests in GPU_TESTS need none of them.
MISSING = [name for name in ("ray", "mlflow", "optuna", "pydantic") if find_spec(name) is None]


MEMORY, ROOM_FOR_ALL_TESTS = Path("/dev/shm"), 2**33
SHARED_RAY = contextlib.ExitStack()


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """What the processes of one run share: a folder in memory, where a sync costs nothing, and servers."""
    if hasattr(config, "workerinput") or sys.platform != "linux":
        return
    config.add_cleanup((stack := contextlib.ExitStack()).close)
    has_room = MEMORY.is_dir() and shutil.disk_usage(MEMORY).free > ROOM_FOR_ALL_TESTS
    if has_room and not config.option.basetemp and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC:
        config.option.basetemp = stack.enter_context(tempfile.TemporaryDirectory(dir=MEMORY))
    # The servers import the whole product. They do not suit a GPU, whose tests of forks need new processes.
    if MISSING or Path("/dev/nvidiactl").exists():
        os.environ.pop(preloaded.FOLDER, None)
    else:
        os.environ[preloaded.FOLDER] = stack.enter_context(preloaded.serving())


def wants_gpu_tests(config):
    return config.option.markexpr.partition(" and ")[0] == "gpu" and " or " not in config.option.markexpr


def pytest_ignore_collect(collection_path, config):
    """`-m gpu` imports only files with GPU tests, so that it runs where little but torch is installed.

    `make quick` is spared the imports of the files that are slow as a whole.
    """
    if config.option.markexpr == "not slow" and collection_path.suffix == ".py":
        return bool(re.search(rb"^pytestmark = .*mark\.slow", collection_path.read_bytes(), re.M)) or None
    if not wants_gpu_tests(config) or collection_path.is_relative_to(GPU_TESTS):
        return None
    files = collection_path.rglob("test_*.py") if collection_path.is_dir() else [collection_path]
    return None if any(b"mark.gpu" in file.read_bytes() for file in files) else True


class NeedsTheWholeProduct(pytest.Module):
    def collect(self):
        pytest.skip(f"{self.nodeid} needs the whole product, which lacks {', '.join(MISSING)} here")


def pytest_pycollect_makemodule(module_path, parent):
    if MISSING and wants_gpu_tests(parent.config) and not module_path.is_relative_to(GPU_TESTS):
        return NeedsTheWholeProduct.from_parent(parent, path=module_path)
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each file stays in one test process, but all that need the shared Ray go to the same one."""
    for item in items:
        if {"shared_ray", "one_slot", "empty_store", "browser"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if hasattr(config, "workerinput"):
            file = item.nodeid.partition("::")[0]
            item.add_marker(pytest.mark.xdist_group("ray" if needs_ray(item) else file))
    # Groups are dealt out in this order, so the long ones must not come last.
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    fresh = {item.path for item in items if item.get_closest_marker("fresh")}
    items.sort(key=lambda item: (not needs_ray(item), item.path not in fresh, item.path not in slow))


def needs_ray(item):
    return "shared_ray" in item.fixturenames


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    """Its tests come first, and even an idle Ray takes 4% of a core."""
    if nextitem and not needs_ray(nextitem):
        SHARED_RAY.close()


def pytest_collection_finish(session):
    if len({item.path for item in session.items if item.get_closest_marker("slow")}) > 1:
        from tests import harness

        harness.PRELOADED += harness.FRAMEWORKS


@pytest.fixture(autouse=True)
def pythons_by_mark(request, monkeypatch):
    if request.node.get_closest_marker("fresh"):
        monkeypatch.delenv(preloaded.FOLDER, raising=False)
    elif request.node.get_closest_marker("frameworks"):
        monkeypatch.setenv(preloaded.TRAINING, "frameworks")


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path_factory, monkeypatch):
    """In a repository, each launch would ask git about every file."""
    monkeypatch.chdir(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def short_collections():
    """As in a template. Else each full collection would go through all that was ever imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_store_is_left_set():
    """`mlflow.set_tracking_uri` sets a variable, which would send a later test's commands to that store."""
    yield
    assert os.environ.pop("MLFLOW_TRACKING_URI", None) is None


@pytest.fixture(autouse=True)
def nothing_is_left_for_the_next_test():
    """An attempt expects a process of its own, so it leaves its accelerator and its process group."""
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
    if (dist := sys.modules.get("torch.distributed")) and dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture(scope="session")
def shared_ray(pytestconfig):
    """One Ray, shared by the tests that need one. Its CPUs are logical, so any machine will do."""
    from tests import harness
    from tune.backends.ray.embedded import embedded
    from tune.system.environment import environment

    with SHARED_RAY as stack:
        kind = {preloaded.TRAINING: "frameworks"} if "lightning" in harness.PRELOADED else {}
        # Not in a test's folder, which is removed: Ray could then start no more workers.
        with environment(kind), contextlib.chdir(pytestconfig.rootpath):
            stack.enter_context(embedded(num_cpus=8))
        yield


@pytest.fixture
def one_slot(monkeypatch):
    """`tune.run` gets a real template and real forks, but no Ray, which costs two seconds for each sweep."""
    from tests.forks import ForkingBackend

    monkeypatch.setattr("tune.api.RayBackend", lambda keep_ray: ForkingBackend())


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from mlflow import MlflowClient

    path = tmp_path_factory.mktemp("store") / "mlflow.db"
    MlflowClient(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def store(empty_store, tmp_path):
    """The URI of a new SQLite store at tmp_path/mlflow.db, without the seconds that setting one up takes."""
    return f"sqlite:///{shutil.copy(empty_store, tmp_path)}"


@pytest.fixture(scope="module")
def browser():
    from tests.browsing import chromium

    with chromium() as started:
        yield started


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
