"""Gives a trial that finds a `functools.cache` filled the random numbers that it would draw alone."""

import contextlib
import functools
import random
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tune.system.sources import is_users, stack
from tune.trial.compat import stdlib

# A function with more results than this is a table of rows or words, and no set-up.
_MOST_WATCHED_RESULTS = 32


@dataclass(eq=False)
class CachedResult:
    """One result of a cached function."""

    name: str
    value: Any
    # The last trial that was given it.
    trial: int
    # The generators' states before and after the call, if it drew from them.
    draws: tuple["_RandomState", "_RandomState"] | None = None
    # The cached results that the call used.
    inner: list["CachedResult"] = field(default_factory=list)


class Caches:
    """Follows the cached functions that the user's code defines while `watching` is in force."""

    def __init__(self, on_fill: Callable[[CachedResult], None]) -> None:
        self.results: weakref.WeakSet[CachedResult] = weakref.WeakSet()
        self.trial = 0
        self._on_fill = on_fill
        self._used: list[CachedResult] | None = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        plain = functools.lru_cache

        def lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
            files = (frame.f_code.co_filename for frame in stack(sys._getframe(1)))
            if not is_users(next(file for file in files if file != functools.__file__)):
                return plain(maxsize, typed)
            if callable(maxsize):
                return self._cached(plain(128, typed), maxsize)
            return functools.partial(self._cached, plain(maxsize, typed))

        with stdlib.replacing_lru_cache(lru_cache):
            yield

    def _cached(self, decorator: Callable[..., Any], function: Callable[..., Any]) -> Any:
        name = f"{getattr(function, '__name__', 'a cached function')}()"

        @decorator
        def fill(*args: Any, **kwargs: Any) -> CachedResult:
            if fill.cache_info().misses > _MOST_WATCHED_RESULTS:
                return CachedResult(name, function(*args, **kwargs), self.trial)
            return self._fill(name, functools.partial(function, *args, **kwargs))

        @functools.wraps(function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return function(*args, **kwargs)
            result = fill(*args, **kwargs)
            if result.trial != self.trial:
                self._hand_out(result, functools.partial(function, *args, **kwargs))
            if self._used is not None and result in self.results:
                self._used.append(result)
            return result.value

        for method in ("cache_info", "cache_clear", "cache_parameters"):
            setattr(call, method, getattr(fill, method))
        return call

    def _fill(self, name: str, compute: Callable[[], Any]) -> CachedResult:
        outer, self._used, before = self._used, [], _RandomState()
        try:
            result = CachedResult(name, compute(), self.trial, inner=self._used)
        finally:
            self._used = outer
        if (after := _RandomState()) != before:
            result.draws = before, after
        self.results.add(result)
        self._on_fill(result)
        return result

    def _hand_out(self, result: CachedResult, compute: Callable[[], Any]) -> None:
        """For a trial's first use of what an earlier trial computed."""
        if result.draws and result.draws[0] != _RandomState():
            # From here it would have drawn other numbers, so it is computed again.
            result.value = None
            vars(result).update(vars(self._fill(result.name, compute)))
            self._on_fill(result)
        elif result.draws:
            result.draws[1].restore()
        pending = [result]
        for used in pending:
            used.trial = self.trial
            pending += used.inner


class _RandomState:
    def __init__(self) -> None:
        self._python, self._numpy = random.getstate(), np.random.get_state()
        self._cpu = torch.get_rng_state()
        self._gpu = torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._cpu)
        if self._gpu is not None:
            torch.cuda.set_rng_state(self._gpu)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _RandomState) and self._comparable() == other._comparable()

    def _comparable(self) -> list[Any]:
        arrays = [*self._numpy, self._cpu, *([] if self._gpu is None else [self._gpu])]
        return [self._python, *(np.asarray(part).tobytes() for part in arrays)]
