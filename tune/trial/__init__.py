"""What runs beside the user's code. Needs torch, but not Ray, Optuna or MLflow."""

from tune.trial.attempt import attempt
from tune.trial.rehearsal import Rehearsal, Rehearser
from tune.trial.team import Team
from tune.trial.trial import Trial

__all__ = ["Rehearsal", "Rehearser", "Team", "Trial", "attempt"]
