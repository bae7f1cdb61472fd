"""Converts a W&B sweep: its settings, and its `parameters` with W&B's meaning of each bound."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tune.config.convert.draft import MODES, Draft, Say, constant, number, span, stepped
from tune.config.settings import folder_name
from tune.config.trainable import is_file
from tune.errors import did_you_mean
from tune.space import Unclear, brief, is_number, kind_of
from tune.space.diagnostics import Keys, Table
from tune.system.redaction import hide_passwords, names_a_secret

_SAMPLERS = {"grid": "grid", "random": "random", "bayes": "gp"}


_ENDS, _BELL = ("min", "max"), ("mu", "sigma")
_CONTINUOUS = {
    **dict.fromkeys(("uniform", "log_uniform", "log_uniform_values"), _ENDS),
    **dict.fromkeys(("normal", "log_normal"), _BELL),
    "beta": ("a", "b"),
}
# Each distribution, and the keys that it reads.
_READS = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    **dict.fromkeys(("int_uniform", "inv_log_uniform", "inv_log_uniform_values"), _ENDS),
    **_CONTINUOUS,
    **{f"q_{name}": (*keys, "q") for name, keys in _CONTINUOUS.items()},
}
_USUAL = ["${env}", "${interpreter}", "${program}", "${args}"]
_SAME = ("args", "args_no_hyphens", "args_no_boolean_flags", "args_json", "args_json_file")
# The macros that have no placeholder here, as the words that they give for each parameter.
_SPELLED_OUT = {
    "args_no_equals": ("--{name}", "{value}"),
    "args_append_hydra": ("+{name}={value}",),
    "args_override_hydra": ("++{name}={value}",),
}
_VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")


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
    carried = {"method", "metric", "early_terminate", "run_cap", "name", "project", "parameters"}
    draft.drop_others(source, carried | {"program", "command"}, ())
    _parameters(source["parameters"], ("parameters",), ("params",), method == "grid", draft)
    if "trainable" not in draft.given:
        convert_command(source, draft)
    else:
        for key in filter(source.get, ("program", "command")):
            draft.drop((key,), "The trainable runs in its place. Move any fixed arguments to params.")


def _metric(metric: Any, draft: Draft) -> None:
    if metric is None:
        draft.put(("mode",), "min")
        draft.note((), "the sweep names no metric, so mode is min, W&B's default. Check it.", ("mode",))
        return
    if not isinstance(metric, Table):
        what = f"expected a name and a goal, got {brief(metric)}"
        fix = "Write, for example: metric: {name: val_loss, goal: minimize}"
        draft.diagnostics.error(("metric",), what, fix)
        return
    if "name" in metric:
        draft.put(("metric",), metric["name"], ("metric", "name"))
    goal = metric.get("goal", "minimize")
    if str(goal) in MODES:
        draft.put(("mode",), MODES[goal], ("metric", "goal"), was="" if "goal" in metric else "W&B's default")
    else:
        what = f"{brief(goal)} is not a goal"
        draft.diagnostics.error(("metric", "goal"), what, "Write minimize or maximize.")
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
    used = ("max_iter", "s") if "max_iter" in rule else ("min_iter",)
    draft.drop_others(rule, {"type", "eta", *used}, source)


def _first_bands(rule: Table, eta: float) -> list[int]:
    if "max_iter" not in rule:
        return [int(rule["min_iter"])] if is_number(rule.get("min_iter")) and rule["min_iter"] >= 1 else []
    band = rule["max_iter"]
    bands: list[int] = []
    if is_number(band) and is_number(rule.get("s")):
        while len(bands) < min(rule["s"], 100) and (band := band / eta) >= 1:
            bands.append(int(band))
    return bands[::-1]


def _parameters(parameters: Any, source: Keys, target: Keys, is_grid: bool, draft: Draft) -> None:
    if not isinstance(parameters, Table):
        what = f"expected a mapping, got {brief(parameters)}"
        draft.diagnostics.error(source, what, "Indent the parameters.")
        return
    for name, spec in parameters.items():
        old, new = (*source, name), (*target, name)
        if isinstance(spec, Table) and "parameters" in spec:
            draft.put(new, {}, old)
            _parameters(spec["parameters"], (*old, "parameters"), new, is_grid, draft)
            draft.drop_others(spec, {"parameters"}, old)
        else:
            with draft.diagnostics.catching(old):
                _convert(spec, old, new, is_grid, draft)


def _convert(spec: Any, old: Keys, new: Keys, is_grid: bool, draft: Draft) -> None:
    def say(text: str) -> None:
        draft.note(old, text, above=new)

    name = _distribution(spec)
    draft.drop_others(spec, {"distribution", *_READS[name]}, old)
    if name == "constant":
        draft.put(new, constant(spec.get("value")), old)
    elif name.startswith("categorical"):
        draft.put(new, _choice(spec, say), old)
    elif name.endswith("beta") and (number(spec, "a", 1), number(spec, "b", 1)) != (1, 1):
        draft.drop(old, f"There is no beta distribution. Give it a range within [0, 1]. It was {brief(spec)}")
    elif is_grid and name == "q_uniform":
        steps = stepped(number(spec, "min"), number(spec, "max"), number(spec, "q", 1), include_high=False)
        was = f"in a W&B grid, steps count from min and leave out max, {spec['max']}"
        draft.put(new, steps, old, was=was)
    else:
        given = ", ".join(f"{key} {brief(spec[key])}" for key in _READS[name] if key in spec)
        draft.put(new, _range(name, spec, say), old, was=f"{name} {given}".strip())


def _distribution(spec: Any) -> str:
    if isinstance(spec, Table):
        if (name := spec.get("distribution")) is not None:
            if str(name) not in _READS:
                nearest = did_you_mean(str(name), _READS)
                raise Unclear(
                    f"W&B has no distribution {brief(name)}.{nearest}", f"It has: {', '.join(_READS)}"
                )
            return str(name)
        if "value" in spec or "values" in spec:
            return "categorical" if "values" in spec else "constant"
        if "min" in spec or "max" in spec:
            return "int_uniform" if all(isinstance(number(spec, end), int) for end in _ENDS) else "uniform"
    fix = "Write value, values, min and max, or distribution under it."
    raise Unclear(f"{brief(spec)} is not a W&B parameter", fix)


def _choice(spec: Table, say: Say) -> dict[str, Any]:
    values, chances = spec.get("values"), spec.get("probabilities")
    if not isinstance(values, list) or not values:
        raise Unclear(f"values must be a list, got {brief(values)}", "Write, for example: values: [16, 32]")
    if "None" in values:
        say("None is text, as it was to W&B. Write null for Python's None.")
    if chances is None:
        return {"choice": [constant(value) for value in values]}
    if not isinstance(chances, list) or len(chances) != len(values) or not all(map(is_number, chances)):
        raise Unclear(
            f"expected {len(values)} probabilities, got {brief(chances)}", "Give one for each value."
        )
    if never := [value for value, chance in zip(values, chances, strict=True) if not chance]:
        say(f"left out, having a probability of 0: {brief(never)}")
    options = [constant(value) for value, chance in zip(values, chances, strict=True) if chance]
    return {"choice": options, "weights": [chance for chance in chances if chance]}


def _range(name: str, spec: Table, say: Say) -> Any:
    rounding = {"round": number(spec, "q", 1)} if name.startswith("q_") else {}
    name = name.removeprefix("q_")
    if name == "beta":
        return span("uniform", 0, 1, **rounding)
    if name.endswith("normal"):
        mu, sigma = number(spec, "mu", 0), number(spec, "sigma", 1)
        say("the outer 0.1% on each side of a normal is not searched.")
        bell = {"normal": [mu, sigma]} if name == "normal" else {"lognormal": [_exp(mu), _exp(sigma)]}
        return bell | rounding
    low, high = number(spec, "min"), number(spec, "max")
    if name in ("uniform", "int_uniform"):
        return span(name.removesuffix("_uniform"), low, high, **rounding)
    if name == "inv_log_uniform":
        low, high = _exp(-high), _exp(-low)
    elif name == "log_uniform":
        if low >= 0:
            say(
                f"W&B takes min and max as exponents of e, and so does this line. If you meant the values "
                f"themselves, write {{loguniform: {brief([low, high])}}}"
            )
        low, high = _exp(low), _exp(high)
    return span("loguniform", low, high, **rounding)


def _exp(exponent: float) -> float:
    if abs(exponent) > 700:
        fix = "W&B takes these as exponents of e. For plain values, use log_uniform_values."
        raise Unclear(f"e to the power of {brief(exponent)} is beyond the range of numbers", fix)
    # Twelve digits turn exp(log(32)) back into 32.
    return float(f"{math.exp(exponent):.12g}")


def convert_command(source: Table, draft: Draft) -> None:
    """For when the parameters are in the draft."""
    written, program = source.get("command") or _USUAL, draft.program or source.get("program")
    at = ("command",) if source.get("command") else ("program",)
    if not isinstance(written, list):
        draft.drop(at, f"W&B takes a list of words, and this is {brief(written)}.")
    elif program or "${program}" not in written:
        words = [new for word in written for new in _words(str(word), str(program), draft)]
        # `env` is needed only to set variables.
        if words[:1] == ["env"] and not re.match(r"-|\w+=", "".join(words[1:2])):
            del words[0]
        draft.put_command(words, at)
        if program in words and not is_file(Path(program)):
            draft.note(("program",), f"{program} is not here. Run the sweep from the folder that has it.")
    if "command" in draft.document or "command" in draft.given:
        draft.put(("wandb_config",), True, at, was="wandb.config gets the parameters, as under wandb agent")
        advice = (
            "The metric is read from the output. wandb.log prints nothing: for that, add read_from: wandb"
        )
        draft.note((), advice, above=("command",))


def _words(word: str, program: str, draft: Draft) -> Iterator[str]:
    macro = word[2:-1] if word.startswith("${") and word.endswith("}") else None
    if macro in ("env", "interpreter", "program"):
        yield {"env": "env", "interpreter": "python", "program": program}[macro]
    elif macro in _SAME:
        yield word
    elif macro in _SPELLED_OUT:
        for name in _leaves(draft.document["params"], ""):
            yield from (form.format(name=name, value=f"${{params.{name}}}") for form in _SPELLED_OUT[macro])
    elif any(map(names_a_secret, _VARIABLE.findall(word))) or hide_passwords(word) != word:
        why = "it looks like a credential, and a command is recorded. Have the script read the environment."
        draft.note(("command",), f"TO DO: {word} is left out: {why}", above=("command",))
    elif "${" in _VARIABLE.sub("", word):
        why = "it is no macro of W&B's, and a command cannot pass ${ on. Write the value itself."
        draft.note(("command",), f"TO DO: {word} is left out: {why}", above=("command",))
    else:
        yield _VARIABLE.sub(r"${env:\1}", word)


def _leaves(params: Table, prefix: str) -> Iterator[str]:
    for name, value in params.items():
        if isinstance(value, Table) and not kind_of(value):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"
