"""Patches of MLflow, and uses of its private names. It is never imported here: the patches wait for that.

They send a trainable's own MLflow calls to its trial's run. MLflow has no setting that keeps a script from
starting a run of its own, or from failing when the store is away. Then the calls go to a store among the
trial's files, and metrics go through the sweep as well.
"""

import contextlib
import functools
import importlib.abc
import importlib.util
import inspect
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from tune.protocol.job import RunAddress
from tune.system.environment import environment
from tune.system.mlflow_settings import (
    FILE_STORE,
    NO_TELEMETRY,
    few_tries,
    first_contact,
    one_try,
    sqlite_file,
)
from tune.system.redaction import holds_a_secret, redact, redact_data, redact_uri

_WRITING = ("log_", "set_tag", "delete_tag")
_STORE_ERRORS = ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED", "RESOURCE_EXHAUSTED")
T = TypeVar("T")


@dataclass(frozen=True)
class Attempt:
    """What the redirected calls need of the attempt that makes them.

    Attributes:
        address: The trial's run. With None the calls are dropped.
        own_store: The folder for a store of its own, should that run be out of reach.
        say: Shows a warning.
        log: Sends step metrics through the sweep.
        is_repeating: Whether this epoch's metrics were logged when it was first trained.
        waiting: The context for a wait that is not the trial's fault.
        logging: The context for each call. The files that it reads do not steer the training.
    """

    address: RunAddress | None = None
    own_store: Path = Path()
    say: Callable[[str], None] = lambda text: None
    log: Callable[[Mapping[str, Any], int], None] = lambda metrics, step: None
    is_repeating: Callable[[], bool] = lambda: False
    waiting: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    logging: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext


class _Redirect:
    """Its run is looked up at the first call, so other trainables pay nothing."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.run: Any = None
        self.is_dropping = self.has_own_store = False
        self.nested = 0

    def attach(self, mlflow: Any) -> bool:
        """Returns whether calls can go ahead."""
        if self.run is not None or self.is_dropping:
            return not self.is_dropping
        if (address := self.attempt.address) is None:
            self.is_dropping = True
            self.attempt.say("This run is not tracked in MLflow, so your own mlflow calls are dropped.")
            return False
        try:
            with environment(few_tries(uploads=False)), self.attempt.waiting():
                self.run = _plain["start_run"](_find_run(mlflow, address))
        except Exception:
            self._use_own_store(mlflow)
        return True

    def call(self, mlflow: Any, function: Callable[[], T], uploads: bool = False) -> T:
        """A store that is away must not fail a trial. A mistake in the call itself is still an error."""
        try:
            with environment(few_tries(uploads)):
                return function()
        except Exception as error:
            if self.has_own_store or getattr(error, "error_code", "") not in _STORE_ERRORS:
                raise
        self._use_own_store(mlflow)
        return function()

    def _use_own_store(self, mlflow: Any) -> None:
        assert self.attempt.address is not None
        self.has_own_store = True
        self.leave()
        self.attempt.say(
            f"A worker cannot reach MLflow at {redact_uri(self.attempt.address.uri)}. Your own metrics get "
            "there through the sweep. All else that you log goes to mlruns among the trial's files."
        )
        os.environ.update(FILE_STORE)
        mlflow.set_tracking_uri(self.attempt.own_store.as_uri())
        _plain["set_experiment"](self.attempt.address.experiment)
        self.run, self.nested = _plain["start_run"](), 0

    def leave(self) -> None:
        if self.run is not None:
            for _ in range(self.nested):
                with contextlib.suppress(Exception), environment(one_try() if self.has_own_store else {}):
                    _plain["end_run"]()
            # The sweep says how its trial ended, so this only has to make the run inactive here.
            with contextlib.suppress(Exception), environment(one_try()):
                _plain["end_run"]("RUNNING")


_current: _Redirect | None = None
_plain: dict[str, Callable[..., Any]] = {}


@contextlib.contextmanager
def redirecting(attempt: Attempt) -> Iterator[None]:
    global _current
    outer, watcher = _current, _ImportWatcher()
    _current = redirect = _Redirect(attempt)
    if "mlflow" in sys.modules:
        _redirect(sys.modules["mlflow"])
    sys.meta_path.insert(0, watcher)
    with environment({name: value for name, value in NO_TELEMETRY.items() if name not in os.environ}):
        try:
            yield
        finally:
            sys.meta_path.remove(watcher)
            _current = outer
            redirect.leave()


class _ImportWatcher(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "mlflow" or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None:
            run_module = spec.loader.exec_module
            spec.loader.exec_module = functools.partial(_import, run_module)
        return spec


def _import(run_module: Callable[[ModuleType], None], mlflow: ModuleType) -> None:
    run_module(mlflow)
    _redirect(mlflow)


def _redirect(mlflow: Any) -> None:
    """For good, since a module may have imported the functions by name. Outside a trial they are as ever."""
    if _plain:
        return
    fluent = mlflow.tracking.fluent
    stand_ins = {name: _write for name in vars(mlflow) if name.startswith(_WRITING) and name in vars(fluent)}
    stand_ins |= {"start_run": _start, "end_run": _end, "active_run": _active, "set_experiment": _ignore}
    for name, stand_in in stand_ins.items():
        _plain[name] = getattr(mlflow, name)
        for module in (mlflow, fluent):
            setattr(module, name, _switch(mlflow, _plain[name], stand_in))
    for name in ("log_artifact", "log_artifacts", "log_model_artifact", "log_model_artifacts"):
        setattr(mlflow.MlflowClient, name, _switch(mlflow, getattr(mlflow.MlflowClient, name), _send_files))
    model = importlib.import_module("mlflow.models").Model
    model.log = classmethod(_switch(mlflow, model.log.__func__, _write))


def _switch(mlflow: ModuleType, plain: Callable[..., Any], stand_in: Callable[..., Any]) -> Any:
    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _current is None:
            return plain(*args, **kwargs)
        with _current.attempt.logging():
            return stand_in(mlflow, _current, plain, *args, **kwargs)

    return call


def _write(mlflow: Any, redirect: _Redirect, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = plain.__name__
    if (name.startswith("log_metric") and redirect.attempt.is_repeating()) or not redirect.attach(mlflow):
        return None
    if name.startswith(("log_param", "set_tag", "log_text", "log_dict")):
        args, kwargs = redact_data((args, kwargs))
    given = inspect.signature(plain).bind(*args, **kwargs).arguments
    if name in ("log_param", "log_params") and not redirect.nested:
        # MLflow refuses a second value, or another spelling of one that the sweep has logged.
        params = given["params"] if "params" in given else {given["key"]: given["value"]}
        taken = redirect.run.data.params
        new = {key: redact(str(value)) for key, value in params.items() if key not in taken}
        redirect.call(mlflow, lambda: _plain["log_params"](new))
        redirect.run.data.params.update(new)
        return given.get("value")
    uploads = not name.startswith(("log_metric", "set_", "delete_"))
    result = redirect.call(mlflow, lambda: plain(*args, **kwargs), uploads)
    if redirect.has_own_store and name.startswith("log_metric") and not redirect.nested:
        metrics = given["metrics"] if "metrics" in given else {given["key"]: given["value"]}
        redirect.attempt.log({key: float(value) for key, value in metrics.items()}, given.get("step") or 0)
    return result


def _send_files(mlflow: Any, redirect: _Redirect, plain: Any, /, *args: Any, **kwargs: Any) -> None:
    """Leaves out those that hold a credential. The rest of their folder goes as a tree of links."""
    given = inspect.signature(plain).bind(*args, **kwargs).arguments
    local = "local_path" if "local_path" in given else "local_dir"
    path = Path(given[local]).absolute()
    withheld = {file for file in (path, *path.rglob("*")) if file.is_file() and holds_a_secret(file)}
    for file in withheld:
        redirect.attempt.say(f"{file.name} holds a credential, so it is not sent to MLflow.")

    def link_unless_withheld(file: str, link: str) -> None:
        if Path(file) not in withheld:
            Path(link).symlink_to(file)

    if not withheld:
        plain(*args, **kwargs)
    elif path not in withheld:
        with TemporaryDirectory() as scratch:
            links = shutil.copytree(path, Path(scratch, path.name), copy_function=link_unless_withheld)
            plain(**given | {local: str(links)})


def _start(mlflow: Any, redirect: _Redirect, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not redirect.attach(mlflow):
        return _Dropped()
    if kwargs.get("nested"):
        run = redirect.call(
            mlflow, lambda: plain(*args, **kwargs | {"experiment_id": redirect.run.info.experiment_id})
        )
        redirect.nested += 1
        return run
    if kwargs.get("tags"):
        mlflow.set_tags(kwargs["tags"])
    return redirect.run


def _end(mlflow: Any, redirect: _Redirect, plain: Any, /, *args: Any, **kwargs: Any) -> None:
    if redirect.nested:
        redirect.nested -= 1
        with contextlib.suppress(mlflow.MlflowException), environment(few_tries(uploads=False)):
            plain(*args, **kwargs)


def _active(mlflow: Any, redirect: _Redirect, plain: Any) -> Any:
    return plain() if redirect.attach(mlflow) else _Dropped()


def _ignore(*_: Any, **__: Any) -> Any:
    return _Dropped.info


class _Dropped(contextlib.nullcontext[Any]):
    info = SimpleNamespace(run_id="", run_name="", experiment_id="", artifact_uri="", name="")

    def __enter__(self) -> "_Dropped":
        return self


def _find_run(mlflow: Any, address: RunAddress) -> str:
    """The sweep's writer makes the run, within a second or so of the trial's start."""
    # On a shared file system, SQLite's locks may not hold between machines.
    if (file := sqlite_file(address.uri)) and (address.host != socket.gethostname() or not file.exists()):
        raise FileNotFoundError(file)
    mlflow.set_tracking_uri(address.uri)
    client, deadline = mlflow.MlflowClient(), time.monotonic() + address.patience
    named = functools.partial(client.get_experiment_by_name, address.experiment)
    experiment = first_contact(named, patient=True).experiment_id
    _plain["set_experiment"](experiment_id=experiment)
    ours = f"tags.`tune.sweep` = '{address.sweep}' and tags.`tune.run` = '{address.role}'"
    # Once it has a status, it has its parameters.
    while not (found := client.search_runs([experiment], f"{ours} and tags.status != ''")):
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.1)
    return str(found[0].info.run_id)
