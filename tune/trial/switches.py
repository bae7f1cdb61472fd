"""torch's process-wide switches. They are found by their names, so a new release's are covered too."""

import contextlib
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from tune.trial.compat import torch as torch_compat


class Switch(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]


def read_switches() -> dict[str, Any]:
    values = {}
    for name, switch in _switches().items():
        # torch refuses to read an old TF32 switch while a new one contradicts it.
        with contextlib.suppress(RuntimeError):
            values[name] = switch.get()
    return values


def restore_switches(before: dict[str, Any]) -> list[str]:
    """Returns the names of those that could not be put back."""
    if read_switches() == before:
        return []
    for name, value in before.items():
        switch = _switches()[name]
        # Only where it differs, since setting one of the TF32 switches pins others.
        with contextlib.suppress(RuntimeError, TypeError):
            if not _has(switch, value):
                switch.set(value)
    return [name for name, value in before.items() if not _has(_switches()[name], value)]


def cudnn_precision_is_overruled() -> bool:
    cudnn: Any = torch.backends.cudnn
    return bool((cudnn.fp32_precision, cudnn.conv.fp32_precision) == ("ieee", "tf32"))


def _has(switch: Switch, value: Any) -> bool:
    try:
        return bool(switch.get() == value)
    except RuntimeError:
        return False


@cache
def _switches() -> dict[str, Switch]:
    switches = {name: Switch(*pair) for name, pair in torch_compat.native_switches().items()}
    for device in ("cpu", "cuda"):
        switches[f"{device} autocast"] = Switch(
            partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device)
        )
        switches[f"{device} autocast dtype"] = Switch(
            partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device)
        )
    return switches | {
        "deterministic_algorithms": Switch(
            lambda: (
                torch.are_deterministic_algorithms_enabled(),
                torch.is_deterministic_algorithms_warn_only_enabled(),
            ),
            lambda mode: torch.use_deterministic_algorithms(mode[0], warn_only=mode[1]),
        ),
        "threads": Switch(torch.get_num_threads, torch.set_num_threads),
        "default dtype": Switch(torch.get_default_dtype, torch.set_default_dtype),
        "default device": Switch(torch.get_default_device, torch_compat.set_default_device),
        "grad mode": Switch(torch.is_grad_enabled, torch.set_grad_enabled),
        "anomaly detection": Switch(
            lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
            lambda mode: torch.set_anomaly_enabled(*mode),
        ),
        "flush denormal": Switch(lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
        "attention fast path": Switch(
            torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled
        ),
        "sharing strategy": Switch(
            torch.multiprocessing.get_sharing_strategy, torch.multiprocessing.set_sharing_strategy
        ),
        # These two can only be read. A trial that leaves one changed costs its worker.
        "inference mode": Switch(torch.is_inference_mode_enabled, lambda value: None),
        "dispatch modes": Switch(torch_compat.dispatch_modes, lambda value: None),
    }
