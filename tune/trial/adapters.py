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

from tune.system.files import replace_text, replacing
from tune.trial import tensors
from tune.trial.fsdp import is_dtensor
from tune.trial.wrapping import plain_path

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# Whether an adapter must hold the embeddings. peft asks the model's hub to find out, so it is asked once.
_with_embeddings: dict[str, bool] = {}


def find(model: nn.Module) -> tuple[str, Any] | None:
    """The path and the module of the outermost part that has adapters."""
    parts = model.named_modules() if "peft" in sys.modules else ()
    own = ((path, part) for path, part in parts if type(part).__name__ != "OptimizedModule")
    holders = (
        (path, part) for path, part in own if not isinstance(part, nn.parallel.DistributedDataParallel)
    )
    return next(((path, part) for path, part in holders if getattr(part, "peft_config", None)), None)


def describe(
    model: nn.Module, state: Mapping[str, Any], changed: Container[str]
) -> tuple[dict[str, Any], list[str]]:
    """What `write` needs besides the model's state dict, and the trained weights that no adapter holds."""
    if not (found := find(model)):
        return {}, []
    from peft import PeftModel

    path, holder = found
    prefix = f"{plain_path(model, path)}.".lstrip(".")
    # peft would gather a sharded tensor, which needs all ranks and the memory for it.
    own = {
        key.removeprefix(prefix): torch.empty(value.shape, device="meta") if is_dtensor(value) else value
        for key, value in state.items()
        if key.startswith(prefix)
    }
    keys = {id(value): prefix + key for key, value in own.items()}
    # As transformers names them when it saves an adapter that was added to its own model.
    start = "" if isinstance(holder, PeftModel) else "base_model.model."
    adapters: dict[str, Any] = {}
    for name, config in holder.peft_config.items():
        weights = _adapter_weights(holder, name, own)
        adapters[name] = {
            "config": _config_text(holder, config),
            "keys": {start + key: keys[id(value)] for key, value in weights.items() if id(value) in keys},
            "computed": {start + key: value for key, value in weights.items() if id(value) not in keys},
        }
    held = {key for adapter in adapters.values() for key in adapter["keys"].values()}
    tied = {tensors.identity(state[key]) for key in held}
    trainable = {plain_path(model, key) for key, weight in model.named_parameters() if weight.requires_grad}
    trained = (key for key in keys.values() if key in trainable or key in changed)
    lacking = (key for key in trained if key not in held and tensors.identity(state[key]) not in tied)
    return adapters, [key for key in lacking if not key.startswith(f"{prefix}prompt_encoder.")]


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
    config.base_model_name_or_path = (
        config.base_model_name_or_path or getattr(base, "name_or_path", "") or None
    )
    classes = {"base_model_class": type(base).__name__, "parent_library": type(base).__module__}
    with tempfile.TemporaryDirectory() as scratch:
        config.save_pretrained(scratch, auto_mapping_dict=None if config.task_type else classes)
        return Path(scratch, _CONFIG).read_text(encoding="utf-8")


def write(adapters: Mapping[str, Any], state: Mapping[str, Any], folder: Path) -> None:
    """Lays them out as `save_pretrained` does: the default one at the top, any other in a folder."""
    from safetensors.torch import save

    for name, adapter in adapters.items():
        weights = {key: state[stored] for key, stored in adapter["keys"].items()} | adapter["computed"]
        place = folder if name == "default" else folder / Path(name).name
        place.mkdir(parents=True, exist_ok=True)
        # The format has no tied weights.
        apart = {key: value.clone(memory_format=torch.contiguous_format) for key, value in weights.items()}
        with replacing(place / _WEIGHTS) as file:
            file.write(save(apart, metadata={"format": "pt"}))
        replace_text(place / _CONFIG, adapter["config"])
