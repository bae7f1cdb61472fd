"""Builds `best.yaml`, the chosen configuration, and `next.yaml`, a revised space around it."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import partial
from typing import Any

from tune.analysis.advice import Broken, Crowded, Idle, Item
from tune.analysis.extrapolation import Prediction
from tune.analysis.findings import Findings
from tune.config import SweepConfig
from tune.config.sweep_config import freeze_params
from tune.errors import InputError
from tune.space import MISSING, is_number, plain
from tune.space.labels import distinguishing_keys
from tune.space.ranges import RANGES
from tune.space.tree import Choice, Group, Node, Range
from tune.storage.bucket.paths import uri_of
from tune.storage.record import Record
from tune.system.redaction import redact_uri


def best_space(findings: Findings) -> dict[str, Any]:
    assert findings.choice is not None
    data = freeze_params(_settings(findings.record), findings.choice.params)
    del data["sampler"]
    return _shortened(data)


def next_space(findings: Findings) -> dict[str, Any]:
    assert findings.choice is not None
    config, data = findings.record.config, _settings(findings.record)
    data.pop("first_trials", None)
    data["learn_from"] = [uri_of(findings.record.folder.path) or str(findings.record.folder.path)]
    if config.confirm:  # the new defaults were chosen on these seeds, which would favour them
        data["seed"] = (config.seed + (config.confirm.seeds + 1) * (config.repeats or 1)) % 2**32
    if config.limits.target is not None and (config.trials or config.limits.time):
        del data["limits"]["target"]  # the new defaults may reach it at once
    revise = partial(_revised, config.params.root, data["params"], findings.choice.params)
    data["params"] = revise(findings.advice.items)
    if (config.require or config.compare) and not _is_valid(data):  # they may need a dropped branch
        data["params"] = revise(())
    if findings.audit and findings.audit.grace and config.asha:
        grace = findings.audit.grace
        data["asha"] = data["asha"] | {"grace": grace} if grace < config.epochs else False
    return _shortened(data)


def extrapolated_space(findings: Findings, size: float, predictions: Sequence[Prediction]) -> dict[str, Any]:
    """A short sweep at that size. What is not predicted keeps its range, and the largest size's best."""
    config, data = findings.record.config, _settings(findings.record)
    assert config.compared and config.compared.sizes
    leaders = findings.record.state.ranked_by_option()
    best = leaders[max(leaders, key=config.compared.sizes.__getitem__)][0]
    given: dict[Node, Any] = {config.compared.node: size}
    given |= {one.dimension.node: one.distribution for one in predictions}

    def revised(node: Node, written: Any, value: Any) -> Any:
        if node in given or not isinstance(node, Group):
            return given[node] if node in given else _revised(node, written, value, ())
        parts = {
            k: revised(part, written[k], (node.split(value) or {}).get(k, MISSING))
            for k, part in node.parts.items()
        }
        return list(parts.values()) if node.is_list else parts

    data["params"] = revised(config.params.root, data["params"], best.params)
    dropped = ("compare", "first_trials", "learn_from", "limits", "sampler")
    return _shortened(
        {k: v for k, v in data.items() if k not in dropped} | {"trials": 4 + 4 * len(predictions)}
    )


def _is_valid(data: dict[str, Any]) -> bool:
    try:
        return bool(SweepConfig.from_data(data))
    except InputError:
        return False


def _settings(record: Record) -> dict[str, Any]:
    data: dict[str, Any] = record.config.to_data() | {"trainable": record.find_trainable()[0]}
    if data["mlflow"] and "uri" in data["mlflow"]:
        data["mlflow"]["uri"] = redact_uri(data["mlflow"]["uri"])
    return data


def _shortened(data: dict[str, Any]) -> dict[str, Any]:
    """Leave out the settings that have their default values."""
    if "command" in data:
        del data["trainable"]
    needed = ("command", "trainable", "objectives", "metric", "mode", "epochs")
    required = {key: data[key] for key in needed if key in data}
    plainest = {"trials": 1, "epochs": 1} | ({"command": "any"} if "command" in data else {})
    usual = SweepConfig.from_data(required | plainest).to_data()
    stated = {*required, "trials", "name", "params"}
    return {key: value for key, value in data.items() if key in stated or value != usual.get(key)}


def _revised(node: Node, written: Any, best: Any, advice: Sequence[Item]) -> Any:
    """`best` is the chosen trial's value here, or MISSING in a branch that it did not take."""
    if isinstance(node, Group):
        given = node.split(best) or {}
        parts = {
            k: _revised(part, written[k], given.get(k, MISSING), advice) for k, part in node.parts.items()
        }
        return list(parts.values()) if node.is_list else parts
    own = [item for item in advice if item.dimension.node is node]
    if isinstance(node, Range):
        return _range(dict(written), best if is_number(best) else MISSING, own)
    if isinstance(node, Choice):
        return _choice(node, dict(written), best, own, advice)
    return written


def _range(written: dict[str, Any], best: Any, own: Sequence[Item]) -> Any:
    kind = next(kind for kind in RANGES if kind in written)
    if best is not MISSING and any(isinstance(item, Idle) for item in own):
        return best
    ends = list(written[kind])
    for item in own:
        if isinstance(item, Crowded) and item.wider:
            far = not item.high
            # The half that is given up must not hold the new default.
            holds_best = best is not MISSING and not item.wider[0] <= best <= item.wider[1]
            ends[item.high], ends[far] = item.wider[item.high], ends[far] if holds_best else item.wider[far]
    for item in own:
        if isinstance(item, Broken) and not kind.endswith("normal"):
            ends = _cut(ends, item)
    if best is not MISSING:
        written["default"] = best
    return written | {kind: ends}


def _cut(ends: list[float], region: Broken) -> list[float]:
    """Ends the range at the last value that trained, unless that would leave nothing of it."""
    values = region.dimension.values.values()
    if region.high:
        cut = [ends[0], min(ends[1], max(value for value in values if value < region.start))]
    else:
        cut = [max(ends[0], min(value for value in values if value > region.start)), ends[1]]
    if isinstance(end := cut[region.high], float) and "step" not in region.dimension.node.written:
        outwards = Context(prec=3, rounding=ROUND_CEILING if region.high else ROUND_FLOOR)
        cut[region.high] = float(outwards.create_decimal(repr(end)))
    return cut if cut[0] < cut[1] else ends


def _choice(
    node: Choice, written: dict[str, Any], best: Any, own: Sequence[Item], advice: Sequence[Item]
) -> Any:
    taken = None if best is MISSING else node.nearest(best)
    options = {
        index: _revised(option, written["choice"][index], best if option is taken else MISSING, advice)
        for index, option in enumerate(node.options)
        if option is taken or not any(isinstance(item, Broken) and item.start == index for item in own)
    }
    if taken is not None and node.path and any(isinstance(item, Idle) for item in own):
        return options[node.options.index(taken)]
    if "weights" in written:
        written["weights"] = [written["weights"][index] for index in options]
    if best is not MISSING:
        written["default"] = _default(node, taken, best)
    elif len(options) < len(node.options):
        written.pop("default", None)
    return written | {"choice": list(options.values())}


def _default(node: Choice, taken: Node | None, best: Any) -> Any:
    """A branch's name where it has one, so that the branch's own defaults supply the rest."""
    if isinstance(taken, Group) and not taken.is_list:
        for key in distinguishing_keys(node, taken):
            if node.named(name := taken.parts[key].complete()) is taken:
                return name
    return plain(best)
