"""`config_file`, and the other checks of a space against its script's files."""

import json
import tomllib

import pytest
import tomlkit
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tune.config import load_space
from tune.config.command import as_json, fill
from tune.config.config_file import with_params
from tune.errors import InputError

FORMATS = {".yaml": (yaml.safe_dump, yaml.safe_load), ".json": (json.dumps, json.loads)}
FORMATS[".toml"] = tomlkit.dumps, lambda content: tomllib.loads(content.decode())
SPACE = {"command": "python fit.py ${config_file}", "metric": "loss", "mode": "min", "trials": 2, "epochs": 2}
SCALARS = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-9, 9) | st.booleans()
SCALARS |= st.sampled_from(["1e-5", "no", "null", "", "a: b # c", "é\n\"'"])


@pytest.mark.parametrize("suffix", FORMATS)
@settings(derandomize=True, max_examples=40, deadline=None)
@given(SCALARS | st.lists(SCALARS, max_size=3), SCALARS)
def test_a_copy_has_the_parameters_and_all_else_as_it_was(suffix, first, second):
    dump, load = FORMATS[suffix]
    base = {"optim": {"lr": 1, "kept": "x"}, "layers": [{"width": [1]}], "a.b": 2}
    content = b"\xef\xbb\xbf" + dump(base).replace("\n", "\r\n").encode()
    params = {"optim": {"lr": first}, "layers.0.width": second, "a.b": second, "absent": 1}
    copy, done = with_params(content, suffix, params)
    expected = {"optim": {"lr": first, "kept": "x"}, "layers": [{"width": second}], "a.b": second}
    assert json.dumps(load(copy), sort_keys=True) == json.dumps(expected, sort_keys=True)
    assert done == ["optim.lr", "layers.0.width", "a.b"]


def test_yaml_is_changed_as_by_hand():
    text = "lr: &lr 1\nbase: &base {lr: *lr, n: {k: 1}}\nval: *base\ntest: {<<: *base}\nown: !mine 1e-3\n"
    copy, _ = with_params(text.encode(), ".yaml", {"lr": 2, "val.n.k": 3, "test.lr": 4})
    assert b"!mine" in copy and b"1e-3" in copy
    data = yaml.safe_load(copy.replace(b"!mine", b""))
    assert [(data[part]["lr"], data[part]["n"]["k"]) for part in ("base", "val", "test")] == [
        (2, 1),
        (2, 3),
        (4, 1),
    ]


def test_json_has_the_same_numbers_for_a_yaml_reader():
    values = {"lr": 1e-5, "big": -1e22, "text": "1e-05", "mixed": 1.5e-7}
    assert yaml.safe_load(as_json(values)) == json.loads(as_json(values)) == values


def test_args_have_what_the_file_lacks_and_a_list_can_be_spread():
    words = ["--layers", "${*params.layers}", "${args}"]
    assert fill(words, {"layers": [1, 2], "a": 1, "b": 2}, {}, without=["a"]) == [
        "--layers",
        "1",
        "2",
        "--b=2",
    ]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"params": {"optim": {"rl": {"uniform": [0, 1]}}}}, "base.yaml has no optim.rl. Did you mean optim"),
        ({"params": {"lr": 1}}, "has no lr. Did you mean optim.lr?"),
        ({"params": {"optim": {"choice": [{"lr": 1}, {"momentum": 1}]}}}, "has no optim.momentum"),
        ({"config_file": "bass.yaml"}, "Did you mean base.yaml?"),
        ({"config_file": "bad.yaml"}, "bad.yaml cannot be read: .* line 2"),
        ({"config_file": "bad.json"}, "bad.json cannot be read: .* line 1"),
        ({"config_file": "base.toml", "params": {"lr": {"choice": [1, None]}}}, "TOML has no null"),
        ({"config_file": "base.ini"}, "expected a .yaml, .json or .toml file"),
        ({"config_file": None}, "names no file"),
        ({"command": "python fit.py", "shared": True}, "Pass ..config_file"),
        ({"read_from": "tensorbord"}, "Did you mean tensorboard?"),
        ({"read_from": "/logs/a.csv"}, "among its own files"),
        ({"step": {"name": "n"}}, "step.total: this key is missing"),
        ({"shared": ["data/*"]}, "is a pattern"),
        ({"resume_args": ["${epoch}"]}, "Did you mean epochs?"),
        ({"command": "python fit.py --n=${*params.optim.lr}"}, "several words"),
        (
            {"command": "python fit.py ${args}", "params": {"fast": {"choice": [True, False]}}},
            "fit.py:1 reads --fast",
        ),
        ({"command": "python fit.py -f ${params.a}", "params": {"a": False}}, "reads -f with type=bool"),
    ],
    ids=range(18),
)
def test_mistakes_are_found_before_any_training(tmp_path, monkeypatch, change, error):
    monkeypatch.chdir(tmp_path)
    files = {"base.yaml": "optim: {lr: 1}", "bad.yaml": "a: 1\nb: [", "bad.json": "{", "base.toml": "lr = 1"}
    for name, text in (files | {"fit.py": "parser.add_argument('-f', '--fast', type=bool)"}).items():
        (tmp_path / name).write_text(text)
    space = SPACE | {"config_file": "base.yaml", "params": {"optim.lr": {"uniform": [0, 1]}}}
    assert not load_space(space).warnings
    with pytest.raises(InputError, match=error):
        load_space(space | change)
