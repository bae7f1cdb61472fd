"""What we lean on in Ray. Settings and files that a test cannot observe are looked for in Ray's own code."""

import sys
import threading
from functools import cache
from pathlib import Path

import pytest
import ray
from ray.job_config import JobConfig

from tune.backends.ray import compat
from tune.cluster.ray_compat import EMBEDDED_SETTINGS, LOOPBACK_ONLY, launcher_file
from tune.system.import_path import REDIRECT

RAY = Path(ray.__file__).parent


@cache
def rays_code():
    folders = ("_private", "_common", "train", "tune", "autoscaler", "experimental")
    files = [path for folder in folders for path in (RAY / folder).rglob("*.py") if "tests" not in path.parts]
    return b"\n".join(path.read_bytes() for path in [*files, *RAY.glob("_raylet*.so")])


def test_ray_still_reads_each_setting():
    names = {**compat.DRIVER_SETTINGS, **EMBEDDED_SETTINGS, **LOOPBACK_ONLY}
    # Those in lower case are options of the native code, which adds the prefix itself.
    sought = [name if name.isupper() else name.removeprefix("RAY_") for name in names]
    assert [name for name in sought if name.encode() not in rays_code()] == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("_private/node.py", compat.STARTUP_TIMEOUT),
        ("_common/utils.py", "ray_current_cluster"),
        ("_private/utils.py", "import ray.dashboard.optional_deps"),
        ("_private/services.py", "sys.executable"),
        ("_private/services.py", '"log_monitor.py"'),
        ("_private/services.py", '"monitor.py"'),
        ("_private/ray_constants.py", '"setup_worker.py"'),
        ("_private/worker.py", "job_config._py_driver_sys_path.extend("),
        ("_private/authentication/authentication_token_setup.py", '".ray" / "auth_token"'),
        ("tune/execution/tune_controller.py", "if trial in self._resetting_trials:"),
        ("tune/execution/tune_controller.py", "_actor_cache.increase_max(trial.placement_group_factory)"),
        ("train/v2/api/data_parallel_trainer.py", "ObjectRefWrapper(self._get_train_func())"),
        ("train/v2/_internal/execution/worker_group/worker.py", "train_fn_ref.get()"),
        ("train/v2/_internal/execution/controller/placement_group_cleaner.py", "is_actor_alive("),
        ("train/v2/_internal/state/util.py", "from ray.util.state import get_actor"),
        ("_private/services.py", "process = ConsolePopen("),
        ("_private/services.py", "if not ray_constants.ENABLE_RAY_CLUSTER:"),
        ("autoscaler/_private/commands.py", launcher_file().name),
    ],
)
def test_ray_still_has(file, text):
    assert text in (RAY / file).read_text()


def test_a_plain_install_is_what_ray_sees():
    from ray._private.utils import get_dashboard_dependency_error

    with compat.as_plain_install():
        assert get_dashboard_dependency_error() is not None


def test_the_redirect_stays_last_in_the_jobs_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry != REDIRECT])
    assert compat.import_path_options() == {}
    sys.path.insert(0, REDIRECT)
    config = compat.import_path_options()["job_config"]
    config._py_driver_sys_path.extend(["/project"])
    assert isinstance(config, JobConfig) and config._py_driver_sys_path == ["/project", REDIRECT]


def test_any_actor_answers_a_ping_and_runs_a_call_on_its_main_thread(shared_ray):
    actor = ray.remote(type("Idle", (), {})).remote()
    try:
        assert ray.get(compat.ping(actor))
        call = compat.call_in_actor(actor, lambda _, x: (x, threading.current_thread().name), 1)
        assert ray.get(call) == (1, "MainThread")
    finally:
        ray.kill(actor)
