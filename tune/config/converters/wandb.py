"""The settings of a W&B sweep."""

from typing import Any

from tune.config.converters.draft import Draft
from tune.config.converters.wandb_parameters import convert_parameters
from tune.config.settings import folder_name
from tune.space.diagnostics import Table
from tune.space.values import is_number
from tune.space.writing import brief

_SAMPLERS = {"grid": "grid", "random": "random", "bayes": "gp"}
_MODES = {"minimize": "min", "maximize": "max"}
_NO_COMMAND = "A trial calls train(params, trial), not a command line."


def convert_wandb(source: Table, draft: Draft) -> None:
    method = source.get("method")
    if isinstance(method, str) and method in _SAMPLERS:
        draft.put(("sampler",), _SAMPLERS[method], ("method",), was=f"method: {method}")
    else:
        draft.note(("method",), f"expected grid, random or bayes, got {brief(method)}. The sampler is tpe.")
    _metric(source.get("metric"), draft)
    _stopping(source.get("early_terminate"), draft)
    if source.get("run_cap") is not None:
        draft.put(("trials",), source["run_cap"], ("run_cap",), was="run_cap")
    if source.get("name"):
        draft.put(("name",), folder_name(str(source["name"])), ("name",))
    if source.get("project"):
        draft.put(("mlflow", "experiment"), str(source["project"]), ("project",))
    if "program" in source:
        draft.drop(
            ("program",),
            f"{_NO_COMMAND} Add that function to {source['program']}, and make it the trainable.",
        )
    if "command" in source:
        draft.drop(("command",), f"{_NO_COMMAND} Move any fixed arguments to params.")
    carried = {"method", "metric", "early_terminate", "run_cap", "name", "project", "parameters"}
    draft.drop_others(source, carried | {"program", "command"}, ())
    convert_parameters(source["parameters"], ("parameters",), ("params",), method == "grid", draft)


def _metric(metric: Any, draft: Draft) -> None:
    if metric is None:
        draft.put(("mode",), "min")
        draft.note((), "the sweep names no metric, so mode is min, W&B's default. Check it.", ("mode",))
        return
    if not isinstance(metric, Table):
        what = f"expected a name and a goal, got {brief(metric)}"
        draft.diagnostics.error(
            ("metric",), what, "Write, for example: metric: {name: val_loss, goal: minimize}"
        )
        return
    if "name" in metric:
        draft.put(("metric",), metric["name"], ("metric", "name"))
    goal = metric.get("goal", "minimize")
    if str(goal) in _MODES:
        draft.put(
            ("mode",), _MODES[goal], ("metric", "goal"), was="" if "goal" in metric else "W&B's default"
        )
    else:
        draft.diagnostics.error(
            ("metric", "goal"), f"{brief(goal)} is not a goal", "Write minimize or maximize."
        )
    if metric.get("target") is not None:
        draft.put(("limits", "target"), metric["target"], ("metric", "target"))
    draft.drop_others(metric, {"name", "goal", "target"}, ("metric",))


def _stopping(rule: Any, draft: Draft) -> None:
    source = ("early_terminate",)
    draft.put(("asha",), False, source, was="" if rule else "the sweep has no early_terminate")
    if not rule:
        return
    if not isinstance(rule, Table) or rule.get("type", "hyperband") != "hyperband":
        draft.drop(source, "Only hyperband has a counterpart, so no trial is stopped early.")
        return
    eta = rule.get("eta", 3)
    if not is_number(eta) or eta <= 1 or not (bands := _first_bands(rule, eta)):
        draft.drop(
            source, "It needs min_iter, or max_iter and s, and an eta above 1. No trial is stopped early."
        )
        return
    factor = max(2, round(eta))
    draft.put(("asha",), {"grace": bands[0], "factor": factor}, source)
    remarks = ["W&B counts logged values of the metric, and asha counts epochs: check grace if they differ."]
    if factor != eta:
        remarks.append(f"eta {eta} is rounded, as factor is a whole number.")
    if "max_iter" in rule:
        remarks.append(
            f"W&B stopped runs at {brief(bands)}. max_iter did not cap training, so it is not epochs."
        )
    draft.note(source, " ".join(remarks), above=("asha",))
    draft.drop_others(
        rule, {"type", "eta", *(("max_iter", "s") if "max_iter" in rule else ("min_iter",))}, source
    )


def _first_bands(rule: Table, eta: float) -> list[int]:
    if "max_iter" not in rule:
        return [int(rule["min_iter"])] if is_number(rule.get("min_iter")) and rule["min_iter"] >= 1 else []
    band = rule["max_iter"]
    bands: list[int] = []
    if is_number(band) and is_number(rule.get("s")):
        while len(bands) < min(rule["s"], 100) and (band := band / eta) >= 1:
            bands.append(int(band))
    return bands[::-1]
