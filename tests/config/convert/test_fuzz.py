"""Whatever the source holds, it is either refused or becomes a file that loads."""

import json
import os
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tune.config.convert import convert_file
from tune.errors import InputError

seeded = settings(
    max_examples=2 * int(os.environ.get("PROPERTY_EXAMPLES", "60")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
ATOMS = [
    "0",
    "1",
    "3",
    "-2",
    "0.5",
    "1e308",
    "1e-320",
    "inf",
    "log",
    "a",
    "true",
    "null",
    "'x'",
    "${a}",
    "${",
    "._",
]
FUNCTIONS = [
    "choice",
    "range",
    "interval",
    "tag",
    "int",
    "float",
    "str",
    "bool",
    "sort",
    "shuffle",
    "glob",
    "",
]
NAMES = ["", "", "", "step=", "stop=", "sweep=", "reverse="]


def calls(inner):
    arguments = st.lists(st.tuples(st.sampled_from(NAMES), inner).map("".join), max_size=3).map(",".join)
    return st.builds("{}({})".format, st.sampled_from(FUNCTIONS), arguments) | arguments.map("[{}]".format)


expressions = st.recursive(st.sampled_from(ATOMS), calls, max_leaves=5) | st.text(
    "a1.,()[]{}:='\"\\$ \n#", max_size=9
)
leaves = st.sampled_from(
    [0, 1, 2, -3, 0.5, 1e308, 10**30, "1e-3", "a\nb", "${a}", None, True, [], [1, 1], {}, {"a": 1}]
)


def tables(*keys, **fixed):
    optional = dict.fromkeys(keys, leaves) | {
        key: st.sampled_from(values) | leaves for key, values in fixed.items()
    }
    return st.fixed_dictionaries({}, optional=optional)


def converts_or_is_refused(convert, source):
    Path("try.yaml").write_text(text := json.dumps(source))
    try:
        convert_file(Path("try.yaml"))
    except InputError:
        return
    convert(text)


@settings(seeded, max_examples=seeded.max_examples * 2)
@given(expressions)
def test_hydra_expressions(convert, expression):
    converts_or_is_refused(convert, {"hydra": {"sweeper": {"params": {"x": expression}}}})


@seeded
@given(
    tables("low", "high", "step", "log", "choices", type=["int", "float", "categorical"]),
    tables("n_trials", "n_jobs", "study_name", "sampler", "direction"),
    st.booleans(),
)
def test_hydra_settings(convert, spec, sweeper, is_about_the_spec):
    sweeper = {"search_space": {"x": spec}} if is_about_the_spec else sweeper
    converts_or_is_refused(convert, {"hydra": {"sweeper": sweeper}})


DISTRIBUTIONS = [
    "q_uniform",
    "log_uniform",
    "inv_log_uniform",
    "q_log_normal",
    "q_beta",
    "int_uniform",
    "normal",
]


@seeded
@given(
    tables("min", "max", "q", "mu", "sigma", "values", "probabilities", distribution=DISTRIBUTIONS),
    st.sampled_from(["grid", "random"]),
)
def test_wandb_parameters(convert, spec, method):
    converts_or_is_refused(convert, {"method": method, "parameters": {"x": {"min": 1, "max": 2} | spec}})


@seeded
@given(
    tables("method", "name", "project", "program"), tables("min_iter", "max_iter", "s", "eta"), tables("name")
)
def test_wandb_settings(convert, top, stopping, metric):
    Path(str(top.get("program"))).touch()
    converts_or_is_refused(convert, top | {"early_terminate": stopping, "metric": metric, "parameters": {}})
