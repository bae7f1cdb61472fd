"""Says in plain words why a call to MLflow failed, and whether another try can help."""

from mlflow.exceptions import MlflowException, RestException

from tune.system.mlflow_settings import status_of, timed_out
from tune.system.redaction import redact

_NO_ANSWER = ("Connection refused", "NameResolutionError", "ConnectTimeout", "Connection aborted")
_MEANINGS = {
    401: "the server does not accept the credentials (401)",
    403: "this user lacks the right (403)",
    413: "too large for the server, or for a proxy before it (413)",
    429: "it limits the rate of requests (429)",
}


def explain(error: BaseException) -> str:
    text, status = str(error), status_of(error)
    if timed_out(error):
        return "it is slow to answer"
    if any(sign in text for sign in _NO_ANSWER):
        return "nothing answers there"
    if is_gateways(error):
        text = f"a gateway answers: {text.removeprefix('INTERNAL_ERROR: ')}"
    # MLflow's own answers say what is wrong. The others have only an address, or a page of HTML.
    if status is not None and not isinstance(error, RestException):
        return _MEANINGS.get(status, f"it answers with the status {status}")
    return redact(text.strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")


def is_gateways(error: BaseException) -> bool:
    """Whether the answer was JSON, but not MLflow's. Its client drops the status of such an answer."""
    return isinstance(error, RestException) and not error.json.get("error_code")


def is_slow(error: BaseException) -> bool:
    """Whether the store is there, and only took too long or limits the rate of requests."""
    return timed_out(error) or status_of(error) == 429


def is_refusal(error: BaseException) -> bool:
    """Whether the same call would fail again, until somebody changes a setting or a right."""
    if isinstance(error, PermissionError | ImportError | NotImplementedError) or "AccessDenied" in str(error):
        return True
    status = status_of(error)
    if status is None and isinstance(error, MlflowException):
        status = error.get_http_status_code()
    return status in range(400, 500) and status not in (408, 429)
