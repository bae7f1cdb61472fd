"""Opens an MLflow store and its experiment, and says in plain words why that fails."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException

from tune.errors import InputError
from tune.storage.locks import holding
from tune.system.mlflow_settings import first_contact, sqlite_file
from tune.tracking.address import is_server
from tune.tracking.failures import explain, is_refusal, is_slow

_FIX = ".\n  Correct mlflow.uri or MLFLOW_TRACKING_URI, or write mlflow=false to run without it."


class Unreachable(Exception):
    """The store could not be opened: it is `slow` or limits the rate, has `denied` it, or is `absent`."""

    def __init__(self, message: str, error: Exception) -> None:
        super().__init__(message)
        self.kind = "slow" if is_slow(error) else "denied" if is_refusal(error) else "absent"


class Store:
    """An MLflow client and the sweep's experiment, opened on first use."""

    client: MlflowClient

    def __init__(self, uri: str, experiment: str) -> None:
        self.uri, self._name = uri, experiment
        self._file = sqlite_file(uri)
        self.experiment_id: str | None = None

    def check(self) -> None:
        """Open the store before training, with no long wait for one that is not there."""
        try:
            first_contact(self.open)
        except InputError:
            raise
        except Exception as error:
            raise Unreachable(explain(error) + _FIX, error) from None

    def open(self) -> str:
        """Returns the experiment's id."""
        if self.experiment_id is None:
            with self._setup_lock():
                self.client = MlflowClient(self.uri)
                experiment = self._experiment()
            self._check(experiment)
            self.experiment_id = experiment.experiment_id
        return str(self.experiment_id)

    def _setup_lock(self) -> AbstractContextManager[None]:
        """Lock an SQLite store, because processes that set one up at the same time crash each other."""
        if self._file is None:
            return nullcontext()
        self._file.parent.mkdir(parents=True, exist_ok=True)
        return holding(Path(f"{self._file}.lock"), patience=120)

    def _experiment(self) -> Experiment:
        if found := self.client.get_experiment_by_name(self._name):
            return found
        # Left to itself, MLflow would put artifacts in whatever folder is the current one.
        location = None if self._file is None else (self._file.parent / "mlruns").as_uri()
        try:
            return self.client.get_experiment(self.client.create_experiment(self._name, location))
        except MlflowException:
            if found := self.client.get_experiment_by_name(self._name):  # another sweep was faster
                return found
            raise

    def _check(self, experiment: Experiment) -> None:
        other_name = "write mlflow.experiment=NEW_NAME"
        if experiment.lifecycle_stage != "active":
            raise InputError(
                f"the experiment {self._name} was deleted, and MLflow keeps its name taken.\n"
                f"  Restore it (mlflow experiments restore -x {experiment.experiment_id}), or {other_name}"
            )
        if experiment.artifact_location.startswith("mlflow-artifacts:") and not is_server(self.uri):
            raise InputError(
                f"the experiment {self._name} was made through a server, and takes files only from it.\n"
                f"  Write that server's address as mlflow.uri, or {other_name}"
            )
