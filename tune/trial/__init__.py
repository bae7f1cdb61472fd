"""What runs beside the user's code. Needs torch, but not Ray, Optuna or MLflow."""

from tune.trial.attempt import attempt
from tune.trial.distributed import DistContext
from tune.trial.trial import Trial

__all__ = ["DistContext", "Trial", "attempt"]
