"""Patches of MLflow, and uses of its private names. It is never imported here: the patches wait for that.

They send a trainable's own MLflow calls to its trial's run. MLflow has no setting that keeps a script from
starting a run of its own, or from failing when the store is away.
"""

import contextlib
import functools
import importlib.abc
import importlib.util
import inspect
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from tune.protocol.job import RunAddress
from tune.system.environment import environment
from tune.system.mlflow_settings import NO_TELEMETRY, few_tries, first_contact, one_try, sqlite_file
from tune.system.redaction import redact_uri

_WRITING = ("log_", "set_tag", "delete_tag")
_STORE_ERRORS = ("INTERNAL_ERROR", "TEMPORARILY_UNAVAILABLE", "REQUEST_LIMIT_EXCEEDED", "RESOURCE_EXHAUSTED")
_Waiting = Callable[[], contextlib.AbstractContextManager[None]]


class _Redirect:
    """One attempt at a trial. Its run is looked up at the first call, so other trainables pay nothing."""

    def __init__(
        self,
        address: RunAddress | None,
        say: Callable[[str], None],
        is_repeating: Callable[[], bool],
        waiting: _Waiting,
    ) -> None:
        self._waiting = waiting
        self._address, self._say, self.is_repeating = address, say, is_repeating
        self.run: Any = None
        self.dropping = False
        self.nested = 0

    def attach(self, mlflow: Any) -> bool:
        """Returns whether calls can go ahead."""
        if self.run is None and not self.dropping:
            if self._address is None:
                self.drop("This run is not tracked in MLflow")
            else:
                with self.guarded(always=True), self._waiting():
                    self.run = _plain["start_run"](_find_run(mlflow, self._address))
        return not self.dropping

    @contextlib.contextmanager
    def guarded(self, always: bool = False, uploads: bool = False) -> Iterator[None]:
        """A store that is away must not fail a trial. A mistake in the call itself is still an error."""
        try:
            with environment(few_tries(uploads)):
                yield
        except Exception as error:
            if not always and getattr(error, "error_code", "") not in _STORE_ERRORS:
                raise
            assert self._address is not None
            self.drop(f"A worker cannot reach MLflow at {redact_uri(self._address.uri)}")

    def drop(self, cause: str) -> None:
        self.dropping = True
        self._say(f"{cause}, so your own mlflow calls are dropped. trial.log and trial.folder always work.")

    def leave(self) -> None:
        if self.run is not None:
            for _ in range(self.nested):
                with contextlib.suppress(Exception), environment(one_try() if self.dropping else {}):
                    _plain["end_run"]()
            # The sweep says how its trial ended, so this only has to make the run inactive here.
            with contextlib.suppress(Exception), environment(one_try()):
                _plain["end_run"]("RUNNING")


_current: _Redirect | None = None
_plain: dict[str, Callable[..., Any]] = {}


@contextlib.contextmanager
def redirecting(
    address: RunAddress | None,
    say: Callable[[str], None],
    is_repeating: Callable[[], bool] = lambda: False,
    waiting: _Waiting = contextlib.nullcontext,
) -> Iterator[None]:
    """While `is_repeating`, metrics are dropped: they were logged when the epoch was first trained.

    The wait for the trial's run to appear is made inside `waiting`.
    """
    global _current
    outer, watcher = _current, _ImportWatcher()
    _current = redirect = _Redirect(address, say, is_repeating, waiting)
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
    model = importlib.import_module("mlflow.models").Model
    model.log = classmethod(_switch(mlflow, model.log.__func__, _write))


def _switch(mlflow: ModuleType, plain: Callable[..., Any], stand_in: Callable[..., Any]) -> Any:
    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _current is None:
            return plain(*args, **kwargs)
        return stand_in(mlflow, _current, plain, *args, **kwargs)

    return call


def _write(mlflow: Any, redirect: _Redirect, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (plain.__name__.startswith("log_metric") and redirect.is_repeating()) or not redirect.attach(mlflow):
        return None
    if plain.__name__ in ("log_param", "log_params") and not redirect.nested:
        # MLflow refuses a second value, or another spelling of one that the sweep has logged.
        given, taken = inspect.signature(plain).bind(*args, **kwargs).arguments, redirect.run.data.params
        params = given["params"] if "params" in given else {given["key"]: given["value"]}
        new = {key: value for key, value in params.items() if key not in taken}
        taken.update(new)
        with redirect.guarded():
            _plain["log_params"](new)
        return given.get("value")
    with redirect.guarded(uploads=not plain.__name__.startswith(("log_metric", "set_", "delete_"))):
        return plain(*args, **kwargs)


def _start(mlflow: Any, redirect: _Redirect, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    if redirect.attach(mlflow):
        with redirect.guarded():
            if kwargs.get("nested"):
                run = plain(*args, **kwargs | {"experiment_id": redirect.run.info.experiment_id})
                redirect.nested += 1
                return run
            if kwargs.get("tags"):
                mlflow.set_tags(kwargs["tags"])
            return redirect.run
    return _Dropped()


def _end(mlflow: Any, redirect: _Redirect, plain: Any, /, *args: Any, **kwargs: Any) -> None:
    if redirect.nested:
        redirect.nested -= 1
        with redirect.guarded():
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
