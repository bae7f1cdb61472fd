"""Makes sure, before training, that the model registry will take a version of `mlflow.register_as`."""

import os

from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from tune.errors import InputError
from tune.system.mlflow_settings import first_contact
from tune.tracking.address import is_server
from tune.tracking.failures import explain, is_refusal
from tune.tracking.store import Unreachable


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
        needs = (
            "USE CATALOG, USE SCHEMA and CREATE MODEL"
            if is_catalog
            else "the right to create it, or to edit it"
        )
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
