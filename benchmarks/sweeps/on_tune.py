"""The two peers on Ray Tune: `recipe` has a TorchTrainer for each trial, `reused` has none."""

import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.sweeps import AT_ONCE, EPOCHS, FACTOR, LOG_SCALE, RANGES, TRIALS
from tune.backends.ray.embedded import embedded

# Spares the recipe two helper processes for each trial, and most of its controller's 2 s between polls.
FASTEST_RAY_TRAIN = {
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}


def loop_per_worker(params: dict[str, Any]) -> None:
    import ray.train

    from benchmarks.sweeps.workload import build, run_epoch

    model, optimizer = build(params)
    for epoch in range(1, EPOCHS + 1):
        ray.train.report({"accuracy": run_epoch(model, optimizer), "epoch": epoch})


def trainer_for_each_trial(params: dict[str, Any]) -> None:
    import ray.train
    from ray.train.torch import TorchTrainer
    from ray.tune import get_context
    from ray.tune.integration.ray_train import TuneReportCallback

    name, storage = f"train-{get_context().get_trial_id()}", os.environ["BENCHMARK_STORAGE"]
    run = ray.train.RunConfig(name=name, storage_path=storage, callbacks=[TuneReportCallback()])
    scaling = ray.train.ScalingConfig(num_workers=1)
    TorchTrainer(loop_per_worker, train_loop_config=params, scaling_config=scaling, run_config=run).fit()


def plain_trial(params: dict[str, Any]) -> None:
    import ray.tune

    from benchmarks.sweeps.workload import build, run_epoch

    model, optimizer = build(params)
    for epoch in range(1, EPOCHS + 1):
        ray.tune.report({"accuracy": run_epoch(model, optimizer), "epoch": epoch})


def main(way: str) -> None:
    recipe = way == "recipe"
    os.environ.update(FASTEST_RAY_TRAIN, BENCHMARK_STORAGE=str(Path("ray").absolute()))
    # Without the dashboard, a trainer that Tune stops never frees its CPU, and the recipe hangs.
    with embedded(forking=False, include_dashboard=recipe, num_cpus=AT_ONCE, resources={"driver": AT_ONCE}):
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.optuna import OptunaSearch

        store = f"sqlite:///{Path('mlflow.db').absolute()}"
        tune.Tuner(
            # The recipe's trial function only waits, so it takes no CPU from the workers.
            tune.with_resources(trainer_for_each_trial, tune.PlacementGroupFactory([{"driver": 1}]))
            if recipe
            else plain_trial,
            param_space={
                k: (tune.loguniform if k in LOG_SCALE else tune.uniform)(*RANGES[k]) for k in RANGES
            },
            tune_config=tune.TuneConfig(
                metric="accuracy",
                mode="max",
                num_samples=TRIALS,
                max_concurrent_trials=AT_ONCE,
                search_alg=OptunaSearch(seed=0),
                scheduler=ASHAScheduler("epoch", max_t=EPOCHS, grace_period=1, reduction_factor=FACTOR),
                reuse_actors=not recipe,
            ),
            run_config=tune.RunConfig(
                storage_path=os.environ["BENCHMARK_STORAGE"],
                callbacks=[] if recipe else [MLflowLoggerCallback(store, experiment_name="peer")],
                verbose=0,
            ),
        ).fit()


if __name__ == "__main__":
    main(sys.argv[1])
