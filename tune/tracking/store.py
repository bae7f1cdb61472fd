"""Opens an MLflow store, its experiment and its registered model, and says in plain words why that fails."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.entities.model_registry import RegisteredModel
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


def check_registry(tracking_uri: str, name: str) -> None:
    """Only a write shows a right. So on a server this creates the registered model, with no version yet."""
    registry = os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri
    # Databricks' registry is Unity Catalog, unless the variable names the workspace's.
    is_catalog = registry.startswith(("uc:", "databricks-uc")) or (
        registry.startswith("databricks") and not os.environ.get("MLFLOW_REGISTRY_URI")
    )
    if is_catalog and (name.count(".") != 2 or "" in name.split(".")):
        raise InputError(
            f"mlflow.register_as: in Unity Catalog a model's name has three parts, got {name}\n"
            f"  Write: mlflow.register_as=CATALOG.SCHEMA.{name.rstrip('.').rpartition('.')[-1]}"
        )
    if not (is_catalog or is_server(registry) or registry.startswith("databricks")):
        return  # A database has no rights by model.
    try:
        client = MlflowClient(tracking_uri)
        model = first_contact(lambda: ensure_model(client, name))
        if is_server(registry):  # This changes nothing, and needs the same right as a new version.
            client.update_registered_model(name, model.description or "")
    except Exception as error:
        problem = f"mlflow.register_as: the registry does not take the model {name}: {explain(error)}.\n  "
        if not is_refusal(error):
            fix = "Correct MLFLOW_REGISTRY_URI, or remove mlflow.register_as."
            raise Unreachable(problem + fix, error) from None
        in_catalog = "USE CATALOG, USE SCHEMA and CREATE MODEL"
        needs = in_catalog if is_catalog else "the right to create it, or to edit it"
        raise InputError(f"{problem}You need {needs}. Or write another name, or remove the key.") from None


def ensure_model(client: MlflowClient, name: str) -> RegisteredModel:
    """The registered model of this name, which is created if need be."""
    try:
        return client.create_registered_model(name)
    except MlflowException as error:
        if not is_refusal(error):
            raise
        try:  # It may exist, and one may have the right to add versions but not models.
            return client.get_registered_model(name)
        except MlflowException:
            raise error from None
