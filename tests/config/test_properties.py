import json
import os
import random
from contextlib import suppress
from decimal import Decimal
from unittest import mock

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.values import parse_value
from tune.check.plan import describe
from tune.config import SweepConfig, load_space
from tune.errors import InputError

seeded = settings(
    max_examples=int(os.environ.get("PROPERTY_EXAMPLES", "60")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
HEAD = {"trainable": "json", "metric": "m", "mode": "max", "trials": 4, "epochs": 9}

names = st.sampled_from(["a", "b", "lr", "1", "on", "x y", "é/:#", "<<", "null"])
awkward = st.sampled_from(
    ["1e-3", "010", "no", "None", "0,1", "(1, 2)", "\u201ca", "a\u00a0b", "", "~", "a\n"]
)
texts = awkward | st.text(st.characters(exclude_categories=["Cs"], exclude_characters="$"), max_size=6)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts


def ends(numbers):
    return st.lists(numbers, min_size=2, max_size=2, unique=True).map(sorted)


hundredths = st.integers(-500, 500).map(lambda n: n / 100)
ranges = st.one_of(
    st.fixed_dictionaries({"uniform": ends(st.floats(-1e308, 1e308))}),
    st.fixed_dictionaries({"uniform": ends(hundredths), "step": st.sampled_from([0.01, 0.07, 0.1, 2])}),
    st.fixed_dictionaries({"loguniform": ends(st.floats(1e-300, 1e300))}),
    st.fixed_dictionaries({"loguniform": ends(st.integers(1, 999)), "round": st.sampled_from([1, 8])}),
    st.fixed_dictionaries({"int": ends(st.integers(-(2**53), 2**53))}),
    st.fixed_dictionaries({"int": ends(st.integers(-99, 99)), "step": st.integers(1, 9)}),
    st.fixed_dictionaries({"logint": ends(st.integers(1, 10**12))}),
    st.fixed_dictionaries({"normal": st.tuples(hundredths, st.floats(1e-3, 1e3)).map(list)}),
    st.fixed_dictionaries({"lognormal": st.tuples(st.floats(1e-9, 1e9), st.floats(1.01, 100)).map(list)}),
)
values = st.recursive(
    ranges | scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(names, inner, max_size=3)
        | st.fixed_dictionaries({"choice": st.lists(inner, min_size=1, max_size=3)})
    ),
    max_leaves=6,
)
params = st.dictionaries(names, values, min_size=1, max_size=3)


def declares(written, value):
    """Whether a value is in the set that was written, judged without the code under test."""
    if isinstance(written, list):
        return type(value) is list and len(value) == len(written) and all(map(declares, written, value))
    if not isinstance(written, dict):
        return repr(value) == repr(written)
    if "choice" in written:
        return any(declares(option, value) for option in written["choice"])
    kind = next((key for key in written if key.endswith(("uniform", "int", "normal"))), None)
    if kind is None:
        same_keys = type(value) is dict and list(value) == list(written)
        return same_keys and all(declares(written[key], value[key]) for key in written)
    (a, b), unit = written[kind], written.get("round")
    if type(value) is not (int if kind.endswith("int") or unit else float):
        return False
    if kind.endswith("normal"):
        return abs(value - a) < 3.1 * b if kind == "normal" else a / b**3.1 < value < a * b**3.1
    if unit:
        return value % unit == 0 and a - unit / 2 <= value <= b + unit / 2
    if not a <= value <= b:
        return False
    return (
        "step" not in written or (Decimal(str(value)) - Decimal(str(a))) % Decimal(str(written["step"])) == 0
    )


@seeded
@given(params, st.integers(0, 99))
def test_every_sample_is_in_its_declared_set_and_can_be_located(written, seed):
    space, rng = load_space(HEAD | {"params": written}).params, random.Random(seed)
    corners = [space.draw(lambda axis, u=u: axis.at(u)) for u in (0, 1 - 1e-16)]
    for drawn in [space.sample(rng), space.defaults(), *corners]:
        assert declares(written, drawn)
        assert space.draw(space.locate(drawn).__getitem__) == drawn


@seeded
@given(params, st.sampled_from(["seed=3", "asha=false", "score={mean_of_last: 2}", "limits.time=2h"]))
def test_a_space_that_is_written_and_read_again_is_equal(written, argument):
    first = load_space(HEAD | {"params": written}).params.sample(random.Random(0))
    space = load_space(HEAD | {"params": written}, [argument, f"first_trials={json.dumps([first])}"])
    assert space.first_trials == [first]
    assert SweepConfig.from_data(json.loads(json.dumps(space.to_data()))) == space
    assert load_space(parse_value(space.to_yaml())) == space
    assert yaml.safe_load(space.to_yaml()) == space.to_data()


PIECES = [
    *"[]{},:-#&*!|>'\"\\$%@?~.=\t\n\r\0\u00a0\u2028",
    *(
        ": ",
        ", ",
        "\n  ",
        "- ",
        "&a ",
        "*a",
        "<<: ",
        "!!int ",
        "---\n",
        "${",
        "${params.a}",
        "${env:",
        "${name}",
    ),
    *("0", "1", "-1", "0.5", "1e308", "1e-320", "9" * 290, ".inf", "null", "true", "a", "b", "[]", "{}"),
    *("choice", "uniform", "loguniform", "int", "logint", "normal", "lognormal", "literal"),
    *("step", "round", "default", "weights", "params", "extends", "first_trials", "trainable", "name"),
    *("sampler", "type", "grid", "score", "asha", "limits", "time", "resources", "gpus", "mlflow", "trials"),
]
SEED_TEXT = """\
{trainable: json, metric: m, mode: max, trials: 4, epochs: 9, name: n, sampler: {type: tpe}, score: last,
 limits: {time: 2h}, resources: {gpus: 1}, first_trials: [{a: 1, b: {type: x}}],
 params: {a: {int: [1, 9], step: 2, default: 3}, c: [{lognormal: [1, 2], round: 1}, "${params.a}"],
  d: {uniform: [0, 1], step: 0.5}, e: {normal: [0, 1]}, f: {literal: {a: 1}},
  b: {choice: [{type: x, a: {loguniform: [1, 2]}}, 0], weights: [1, 2], default: x}}}
"""
TOKENS = yaml.scan(SEED_TEXT)
SPANS = [(t.start_mark.index, t.end_mark.index) for t in TOKENS if isinstance(t, yaml.ScalarToken)]
noise = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


def use(source, arguments=()):
    # The preview's simulation would take most of the time.
    with suppress(InputError), mock.patch("tune.check.plan._SIMULATED_TRIALS", 12):
        space = load_space(source, arguments)
        list(describe(space, 2))
        assert load_space(space.to_data()) == space


@pytest.mark.slow
@settings(seeded, max_examples=seeded.max_examples * 5)
@given(st.lists(st.tuples(st.sampled_from(SPANS), st.sampled_from(PIECES) | noise), min_size=1, max_size=2))
def test_no_edit_of_a_file_gives_a_traceback(here, edits):
    text = SEED_TEXT
    for (start, end), piece in sorted(edits, reverse=True):
        text = text[:start] + piece + text[end:]
    use(here.write("s.yaml", text.encode()))


@seeded
@given(st.binary(max_size=30) | noise.map(str.encode))
def test_no_bytes_give_a_traceback(here, content):
    use(here.write("s.yaml", content))


paths = st.lists(st.sampled_from([*PIECES[-30:], "c", "d", "f", "0", ""]), min_size=1, max_size=3).map(
    ".".join
)


@pytest.mark.slow
@settings(seeded, max_examples=seeded.max_examples * 5)
@given(st.sampled_from(["", "params.", "+params.", "params.b."]), paths, st.sampled_from(PIECES) | noise)
def test_no_argument_gives_a_traceback(here, start, path, value):
    use(here.write("s.yaml", SEED_TEXT), [f"{start}{path}={value}"])


def test_the_text_that_is_fuzzed_starts_out_valid(here):
    assert load_space(here.write("s.yaml", SEED_TEXT)).warnings == ()
