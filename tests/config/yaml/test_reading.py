import json
import math

import pytest

from tests.values import parse_value
from tune.config import load_space, read_data
from tune.errors import InputError

CLEAN = """\
# Größe
trainable: train.py
metric: val/score
mode: max
trials: 4
epochs: 9
params:
  a: {lr: {loguniform: [1e-4, 1]}, kind: "é"}
  b: {lr: {loguniform: [1e-4, 1]}, kind: other}
"""


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-4", 1e-4),
        ("1E-4", 1e-4),
        ("1_000", 1000),
        (".5", 0.5),
        ("\u22120.5", -0.5),
        ("1e\u20134", 1e-4),
        ("!!float 1", 1.0),
        ("-.inf", -math.inf),
        ("010", 10),
        ("1:30", "1:30"),
        ("2026-01-02", "2026-01-02"),
        ("[no, on, off, cosine]", ["no", "on", "off", "cosine"]),
        ("[True, false, null, none, '1']", [True, False, None, "none", "1"]),
        ("[16,32,64]", [16, 32, 64]),
        ("{1: a, true: b}", {"1": "a", "true": "b"}),
        ("f1(macro)", "f1(macro)"),
        ('["\\ud83d\\ude00", "\\\\ud83d", Infinity]', ["\U0001f600", "\\ud83d", math.inf]),
    ],
)
def test_a_value_is_read_as_it_was_meant(text, value):
    assert repr(parse_value(text)) == repr(value)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("0,001", "comma in a number"),
        ("{loguniform: [0,001, 0,1]}", "comma in a number"),
        ("{choice: [0,5, 0,9]}", "comma in a number"),
        ("{choice: [1,000,10,000]}", "comma in a number"),
        ("{uniform: [0, 1], step: 0,1}", "comma in a number"),
        ("10 000", "thousands"),
        ("(0.9, 0.999)", "round brackets"),
        ("{choice: [(64, 64), (128, 128)]}", "round brackets"),
        ("{uniform: (0, 1)}", "round brackets"),
        ("\u201cadam\u201d", "curly quotes"),
        ("{choice: [\u2018a\u2019, b]}", "curly quotes"),
        ("0.1\u200b", "invisible"),
        ("\uff11\uff12", "plain digits"),
        ("None", "Write null"),
        (".nan", "NaN"),
        ("1e999", "too large"),
        ("0.1,", "stuck"),
        ("0.1# small", "stuck"),
        ("{int: [1, 9], step:2}", "step: 2"),
        ("{choice: [${params.y}]}", "no quotes"),
        ("{uniform: [0, 1]", "not closed"),
        ("uniform: [0, 1]", "two colons"),
        ('"C:\\users\\data"', "backslash"),
        ("*.png", "quotes"),
        ("a\x07", "control character"),
    ],
)
def test_an_unclear_value_is_refused_with_its_line_and_cause(here, value, cause):
    message = here.error(f"params:\n  x: {value}\n")
    assert message.startswith("s.yaml:7: ") and cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("params:\n\tx: 1", "s.yaml:7: a tab"),
        ("params:\n  x:\u00a01\n  y: 2", "s.yaml:7: a non-breaking"),
        ("params:\n  x=1\n  y: 2", "s.yaml:7: = where"),
        ("params:\n  x: 1\n  x: 2", "s.yaml:8: params.x: this key is given twice, on lines 7 and 8"),
        ("params: {}\n---\nseed: 1", "s.yaml:8: a second YAML document"),
        ("// one\n// two\n// three\nparams: {}", "s.yaml:6: a comment in JavaScript's style"),
        ("params: &p\n  x: *p", "no anchor"),
    ],
)
def test_a_faulty_layout_is_explained(here, text, cause):
    assert cause in here.error(text)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        f"---\n{CLEAN}...\n".encode(),
        CLEAN.replace("a: {", "a: &a {").replace("b: {lr: {loguniform: [1e-4, 1]},", "b: {<<: *a,").encode(),
        json.dumps(parse_value(CLEAN), indent="\t").encode(),
    ],
    ids=["mark", "crlf", "cr", "utf16", "utf16-be", "dashes", "merge", "json"],
)
def test_any_editors_file_gives_the_same_space(here, content):
    clean = load_space(here.write("s.yaml", CLEAN))
    assert load_space(here.write("s.yaml", content)) == clean


def test_a_legacy_code_page_in_a_value_is_not_guessed(here):
    with pytest.raises(InputError, match=r"s.yaml:8: a byte that is not UTF-8"):
        load_space(here.write("s.yaml", CLEAN.replace("Größe", "").encode("cp1252")))


def test_a_file_never_runs_code(here):
    assert "tag" in here.error("params: {x: !!python/object/apply:os.mkdir [made]}")
    assert not (here.path / "made").exists()


def test_all_errors_come_at_once_in_order_and_each_has_a_fix(here):
    lines = here.error("""
        trails: 10
        params:
          a: 0,001
          b: {loguniform: [0, 0.1]}
          c: {uniform: [None, 1]}
          d: ${params.e}
        warm: maybe
    """).splitlines()
    subjects = [
        "6: trails",
        "8: params.a",
        "9: params.b",
        "10: params.c.uniform.0",
        "11: params.d",
        "12: warm",
    ]
    assert [line.split(": ")[:2] for line in lines[::2]] == [f"s.yaml:{s}".split(": ") for s in subjects]
    assert all(line.startswith("  ") and line.strip() for line in lines[1::2])


def test_other_data_files_are_read_by_the_same_rules(here):
    assert read_data(here.write("d.json", '{"lr": 1e-3}')) == {"lr": 0.001}
    with pytest.raises(InputError, match="cannot be read"):
        read_data("absent.yaml")
