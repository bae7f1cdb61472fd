"""What we lean on in Ray, by its effects. The other patches show theirs in the tests of whole sweeps."""

import sys
import threading
from types import SimpleNamespace

import ray
from ray.job_config import JobConfig
from ray.train.torch import TorchTrainer

import tune
from tests.sweeps import write_project
from tune.backends.ray import compat
from tune.compat.patching import patched
from tune.system.import_path import REDIRECT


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


def test_a_trainer_is_made_without_the_actors_that_would_be_idle(shared_ray):
    def callbacks():
        trainer = TorchTrainer(lambda: None)
        return {type(callback).__name__ for callback in trainer._create_default_callbacks()}

    idle = {"DatasetsCallback", "PlacementGroupCleanerCallback"}
    with compat.if_it_fits(compat.without_idle_actors, False):
        assert not idle & callbacks()
    assert idle <= callbacks()


def test_a_sweep_runs_where_ray_has_renamed_what_is_patched_for_speed(shared_ray, here, monkeypatch):
    def lacking(owner, **replacements):
        if replacements.keys() & {"DatasetsCallback", "_maybe_reuse_cached_actor"}:
            refused.append(owner)
            owner = SimpleNamespace()
        return patched(owner, **replacements)

    refused = []
    monkeypatch.setattr(compat, "patched", lacking)
    code = "def train(params, trial): trial.report({'score': params['x']})"
    assert tune.run(write_project(here, code, trials=2, concurrency=1)).status == "completed"
    assert len(refused) == 2
    for idle in ray.util.list_named_actors(all_namespaces=True):  # or it would poll until the tests end
        if "Coordinator" in idle["name"]:
            ray.kill(ray.get_actor(**idle))
