"""The floor: Optuna in plain processes, with no Ray, no MLflow and no checkpoints."""

import multiprocessing

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from benchmarks.sweeps import AT_ONCE, EPOCHS, FACTOR, LOG_SCALE, RANGES, SEED, TRIALS
from benchmarks.sweeps.workload import build, run_epoch


def objective(trial: optuna.Trial) -> float:
    params = {name: trial.suggest_float(name, *RANGES[name], log=name in LOG_SCALE) for name in RANGES}
    model, optimizer = build(params)
    best = 0.0
    for epoch in range(1, EPOCHS + 1):
        best = max(best, run_epoch(model, optimizer))
        trial.report(best, epoch)
        if epoch < EPOCHS and trial.should_prune():
            raise optuna.TrialPruned
    return best


def open_study(seed: int) -> optuna.Study:
    return optuna.create_study(
        study_name="peer",
        direction="maximize",
        storage=JournalStorage(JournalFileBackend("optuna.log")),
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=FACTOR),
        load_if_exists=True,
    )


def work(seed: int) -> None:
    study = open_study(seed)
    while len(study.get_trials(deepcopy=False)) < TRIALS:
        study.optimize(objective, n_trials=1)


if __name__ == "__main__":
    open_study(0)
    workers = [multiprocessing.Process(target=work, args=[SEED * AT_ONCE + rank]) for rank in range(AT_ONCE)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
