"""`tune.cache`: a function's result is computed once, stored once for each machine, and mapped by each trial.

The mapping is copy-on-write, so trials share its memory, and none sees what another writes to it.
"""

import contextlib
import filecmp
import functools
import hashlib
import mmap
import pickle
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from filelock import FileLock
from torch.serialization import default_restore_location

from tune.checkpoint.resume.comparison import names_in
from tune.checkpoint.resume.fingerprints import FUNCTOOLS_CACHE, Walk, digests_of
from tune.system.sources import is_users
from tune.trial.seeds import seeded

P = ParamSpec("P")
T = TypeVar("T")

_SMALLEST_MAPPED_ARRAY = 2**16
# A function with more results than this is a table of words or numbers, and no set-up.
_MOST_RESULTS_OF_SET_UP = 32

_folder: Path | None = None
_rank = 0
# By the function and a digest of the call: a name for messages, and this process's copy of the result.
_results: dict[tuple[Any, str], tuple[str, Any]] = {}
_warnings: list[str] = []
# Once the loop has begun: for each result that is new since, its digests before the loop could change it.
_as_given: dict[tuple[Any, str], dict[str, str]] | None = None


def cache(function: Callable[P, T]) -> Callable[P, T]:
    """Computes a function's result once, and gives each later trial a copy of its own.

    Use it for what is slow to load, such as a data set or a pretrained model.

    A trial may change its copy freely. Large tensors and arrays take memory only once on a machine, until
    they are changed. The function runs under a seed of its own, so it neither uses nor moves the trial's
    random numbers. Results last until the command ends.

    Args:
        function: Its arguments and its result must be picklable. It must not wait for other workers.

    Example:
        @tune.cache
        def pretrained(name):
            return AutoModel.from_pretrained(name)
    """

    @functools.wraps(function, updated=())
    def cached(*args: P.args, **kwargs: P.kwargs) -> T:
        result: T = _call(function, args, kwargs)
        return result

    return cached


def store_in(folder: Path, rank: int = 0) -> None:
    """Without this, results are kept only in this process. Ranks compute their own: each may take a shard."""
    global _folder, _rank
    _folder, _rank = folder, rank


def scratch() -> Path | None:
    """The folder that this machine's trials share until the command ends, if there is one."""
    return _folder


def results() -> dict[str, Any]:
    """This process's copies, by a name for messages."""
    return {f"{name} {key}": result for (_, key), (name, result) in _results.items()}


def watch_new_results() -> None:
    global _as_given
    _as_given = {}


def changed_at_once() -> list[str]:
    """The names of the results that the loop first asked for, and has changed. A resume would lack that."""
    given = (_as_given or {}).items()
    return [_results[call][0] for call, digests in given if digests_of({"": _results[call][1]}) != digests]


def take_warnings() -> list[str]:
    taken, _warnings[:] = [*_warnings], []
    return taken


class FunctoolsCaches:
    """Follows the `functools.cache` functions of the user's modules, which no longer outlast an attempt."""

    def __init__(self) -> None:
        self._modules = 0
        # By name: each one, and how many results it held when it was first seen.
        self._found: dict[str, tuple[Any, int]] = {}
        self._look(at_first=True)

    def filled_since(self) -> list[str]:
        """The names of those that have computed a part of the set-up since this object was made."""
        self._look(at_first=False)
        sizes = {name: (before, one.cache_info().currsize) for name, (one, before) in self._found.items()}
        return [name for name, (before, now) in sizes.items() if before < now <= _MOST_RESULTS_OF_SET_UP]

    def _look(self, at_first: bool) -> None:
        """Only at new modules, since a fork pays for each page that it touches."""
        new = [*islice(reversed(sys.modules.values()), max(0, len(sys.modules) - self._modules))]
        self._modules = len(sys.modules)
        for members in (getattr(module, "__dict__", {}) for module in new):
            for name, member in [*members.items()] if is_users(members.get("__file__")) else ():
                if isinstance(member, FUNCTOOLS_CACHE) and not _is_a_librarys(member):
                    self._found[f"{name}()"] = member, member.cache_info().currsize * at_first


def _is_a_librarys(cached: Any) -> bool:
    home = getattr(sys.modules.get(cached.__module__), "__dict__", {})
    return home.get(getattr(cached, "__name__", "")) is cached and not is_users(home.get("__file__"))


def _call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    import cloudpickle

    name = f"{getattr(function, '__name__', 'a cached function')}()"
    compute = functools.partial(function, *args, **kwargs)
    try:
        call = cloudpickle.dumps((_identity(function), args, sorted(kwargs.items())))
    except Exception as error:
        _warnings.append(
            f"tune.cache cannot pickle the arguments of {name}, so it runs at each call: {error}"
        )
        with _under_own_seed():
            return compute()
    key = hashlib.sha256(call).hexdigest()[:32]
    if (function, key) not in _results:
        with _under_own_seed():
            if _folder and (inputs := _inputs(function, name)):
                result = _stored(_folder / key / f"{_rank}.pt", name, compute, inputs)
            else:
                result = compute()
        _results[function, key] = name, result
        if _as_given is not None:
            _as_given[function, key] = digests_of({"": result})
    return _results[function, key][1]


def _identity(function: Any) -> Any:
    """The same in each process. Two functions that one line has made differ by their closures."""
    if (code := getattr(function, "__code__", None)) is None or hasattr(function, "__self__"):
        return function
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    plain = [value for value in cells if isinstance(value, int | float | str | Path | None)]
    place = function.__module__, function.__qualname__, code.co_firstlineno, [*code.co_positions()][-2:]
    return repr((place, plain))


def _inputs(function: Callable[..., Any], name: str) -> dict[str, str] | None:
    """The digests of what the function can read besides its arguments, which a trial may have changed."""
    found = (walk := Walk()).run({"": function})
    reached = [*(value for _, value in walk.seen.values()), *walk.searched.values()]
    if any(type(value).__module__ == "tune.trial.trial" for value in reached):
        _warnings.append(f"{name} can read the trial, so each trial computes it. Give it arguments instead.")
        return None
    return {path: one.digest for path, one in found.items()}


def _surroundings(call: functools.partial[Any]) -> dict[str, str]:
    """The digests of all that a call could change besides its result."""
    arguments = {f"argument_{n}": value for n, value in enumerate(call.args, 1)} | call.keywords
    return digests_of({"": call.func, **arguments})


def _first_difference(one: dict[str, str], other: dict[str, str]) -> str:
    return [*names_in([place for place, _ in sorted(one.items() ^ other.items())]), "a variable"][0]


@contextlib.contextmanager
def _under_own_seed() -> Iterator[None]:
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with seeded(0), torch.random.fork_rng(devices=gpus):
        if gpus:
            torch.cuda.manual_seed(0)
        yield


def _stored(path: Path, name: str, compute: functools.partial[Any], inputs: dict[str, str]) -> Any:
    """The trial that computes a result gets the stored copy too, so that all get the same.

    It goes round `torch.save` and `torch.load`, which an attempt watches for another trial's weights.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    noted, partial = path.with_suffix(".inputs"), path.with_suffix(".partial")
    with FileLock(path.with_suffix(".lock")):
        earlier = pickle.loads(noted.read_bytes()) if noted.exists() else None
        if earlier == inputs:
            with contextlib.suppress(Exception):  # such as a class that only its maker has imported
                return _load(path)
        elif earlier is not None:
            _warnings.append(
                f"{name} can read {_first_difference(earlier, inputs)}, which differs between trials, so "
                "tune.cache computes it again. To compute it once, give it what it needs as arguments."
            )
        before = _surroundings(compute)
        result = compute()
        if (after := _surroundings(compute)) != before:
            _warnings.append(
                f"{name} changes {_first_difference(before, after)}, so each trial computes it. "
                "To compute it once, have it return all that it makes."
            )
            return result
        try:
            partial.unlink(missing_ok=True)
            with partial.open("wb") as file:  # given a path, torch would write its name into the file
                torch.serialization.save(result, file, pickle_module=_pickle_module(), pickle_protocol=5)
            noted.unlink(missing_ok=True)
            _put_in_place(partial, path)
            result = _load(path)
            partial.write_bytes(pickle.dumps(inputs))
            partial.replace(noted)
        except Exception as error:
            partial.unlink(missing_ok=True)
            reason = str(error).partition("\n")[0][:200]
            _warnings.append(
                f"tune.cache cannot store the result of {name} in {path.parents[3]}, so each trial computes "
                f"it: {reason}"
            )
        return result


def _put_in_place(partial: Path, path: Path) -> None:
    """Ranks that have computed the same share one file, and so its memory."""
    with FileLock(path.with_name("ranks.lock")):
        path.unlink(missing_ok=True)
        equal = (one for one in path.parent.glob("*.pt") if filecmp.cmp(one, partial, shallow=False))
        path.hardlink_to(next(equal, partial))
        partial.unlink()


def _load(path: Path) -> Any:
    def place(storage: Any, origin: str) -> Any:
        # Another slot may have computed it on a GPU of its own.
        own = f"cuda:{torch.cuda.current_device()}" if origin.startswith("cuda") else origin
        return default_restore_location(storage, own)

    with torch.serialization.set_default_mmap_options(mmap.MAP_PRIVATE):
        return torch.serialization.load(path, map_location=place, mmap=True, weights_only=False)


def _pickle_module() -> Any:
    """cloudpickle, with large arrays as tensors, since torch maps only those."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            is_plain = type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject
            if not is_plain or value.nbytes < _SMALLEST_MAPPED_ARRAY:
                return super().reducer_override(value)
            order: Any = "F" if value.flags.f_contiguous else "C"
            flat = np.require(value.ravel(order), requirements="W").view(np.uint8)
            return _array, (torch.from_numpy(flat), value.dtype, value.shape, order)

    return SimpleNamespace(__name__="cloudpickle", Pickler=Pickler)


def _array(content: torch.Tensor, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any) -> Any:
    return content.numpy().view(dtype).reshape(shape, order=order)
