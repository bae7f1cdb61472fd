"""Describes a model's `peft` adapters in its checkpoint, and writes them as the folder that `peft` loads."""

import copy
import sys
import tempfile
import warnings
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tune.checkpoint import tensors
from tune.compat.torch import COMPILED_MODEL
from tune.distributed.ddp import unwrap
from tune.distributed.fsdp import is_dtensor
from tune.system.files import replace_text, replacing

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# Whether an adapter must hold the embeddings. peft asks the model's hub to find out, so it is asked once.
_with_embeddings: dict[str, bool] = {}


def find(model: nn.Module) -> dict[str, Any]:
    """By their paths, the outermost parts of a model that have adapters."""
    found: dict[str, Any] = {}
    for path, part in model.named_modules() if "peft" in sys.modules else ():
        inside = any(not outer or path.startswith(f"{outer}.") for outer in found)
        if not inside and unwrap(part) is part and getattr(part, "peft_config", None):
            found[path] = part
    return found


def describe(
    model: nn.Module, state: Mapping[str, Any], changed: Container[str]
) -> tuple[dict[str, Any], list[str]]:
    """What `write` needs besides the model's state dict, and the trained weights that no adapter holds."""
    if not (holders := find(model)):
        return {}, []
    # peft goes by the names that the model has with any wrappers inside it.
    plain = dict(zip(model.state_dict(), state, strict=True))
    adapters: dict[str, Any] = {}
    covered: set[str] = set()
    for path, holder in holders.items():
        prefix = f"{path}.".lstrip(".")
        keys = {key.removeprefix(prefix): plain[key] for key in plain if key.startswith(prefix)}
        for name, adapter in _describe(holder, keys, state).items():
            place = [path] * (len(holders) > 1) + [name] * (name != "default")
            adapters["/".join(place)] = adapter
            covered |= set(adapter["keys"].values())
        covered |= {keys[key] for key in keys if key.startswith("prompt_encoder.")}
    held = {tensors.identity(state[key]) for key in covered}
    weights = dict(model.named_parameters())
    inside = tuple(f"{path}.".lstrip(".") for path in holders)
    changed_inside = {key for key in plain if plain[key] in changed and key.startswith(inside)}
    trained = (plain[k] for k in plain if k in changed_inside or (k in weights and weights[k].requires_grad))
    return adapters, [key for key in trained if tensors.identity(state[key]) not in held]


def _describe(holder: Any, keys: Mapping[str, str], state: Mapping[str, Any]) -> dict[str, Any]:
    """`keys` has the key in `state` for each of the holder's own."""
    from peft import PeftModel

    # peft would gather a sharded tensor, which needs all ranks and the memory for it.
    own = {
        name: torch.empty(state[key].shape, device="meta") if is_dtensor(state[key]) else state[key]
        for name, key in keys.items()
    }
    stored = {id(value): keys[name] for name, value in own.items()}
    # As transformers names them when it saves an adapter that was added to its own model.
    start = "" if isinstance(holder, PeftModel) else "base_model.model."
    adapters = {}
    for name, config in holder.peft_config.items():
        found = _adapter_weights(holder, name, own)
        weights = {start + key.replace(f"{COMPILED_MODEL}.", ""): value for key, value in found.items()}
        adapters[name] = {
            "config": _config_text(holder, config),
            "keys": {key: stored[id(value)] for key, value in weights.items() if id(value) in stored},
            "computed": {key: value for key, value in weights.items() if id(value) not in stored},
        }
    return adapters


def _adapter_weights(holder: Any, name: str, state: Mapping[str, Any]) -> dict[str, Any]:
    from peft import get_peft_model_state_dict

    def weights(embeddings: bool | str) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return get_peft_model_state_dict(holder, dict(state), name, save_embedding_layers=embeddings)

    config, words = holder.peft_config[name], getattr(getattr(holder, "config", None), "vocab_size", None)
    deciding = ("base_model_name_or_path", "peft_type", "target_modules", "trainable_token_indices")
    case = repr([words, *(getattr(config, setting, None) for setting in deciding)])
    if case not in _with_embeddings:
        _with_embeddings[case] = weights("auto").keys() != weights(False).keys()
    return dict(weights(_with_embeddings[case]))


def _config_text(holder: Any, config: Any) -> str:
    config = copy.copy(config)
    config.inference_mode = True
    base = holder.get_base_model() if hasattr(holder, "get_base_model") else holder
    own = getattr(base, "name_or_path", "")
    config.base_model_name_or_path = config.base_model_name_or_path or own or None
    classes = {"base_model_class": type(base).__name__, "parent_library": type(base).__module__}
    with tempfile.TemporaryDirectory() as scratch:
        config.save_pretrained(scratch, auto_mapping_dict=None if config.task_type else classes)
        return Path(scratch, _CONFIG).read_text(encoding="utf-8")


def write(adapters: Mapping[str, Any], state: Mapping[str, Any], folder: Path) -> None:
    """Lays them out as `save_pretrained` does: the default one at the top, any other in a folder.

    Where several parts of a model have adapters, each part has a folder.
    """
    from safetensors.torch import save

    for name, adapter in adapters.items():
        weights = {key: state[stored] for key, stored in adapter["keys"].items()} | adapter["computed"]
        place = folder.joinpath(*(part for part in name.split("/") if part != ".."))
        place.mkdir(parents=True, exist_ok=True)
        # The format has no tied weights.
        apart = {key: value.clone(memory_format=torch.contiguous_format) for key, value in weights.items()}
        with replacing(place / _WEIGHTS) as file:
            file.write(save(apart, metadata={"format": "pt"}))
        replace_text(place / _CONFIG, adapter["config"])
