import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tune.script.reading import AmbiguousLine, Line, LineSplitter, Reader, suggest_pattern

from tests.docs.test_pages import ROOT

BAR = "\rEpoch 1: {0}%|██  | 2/4 [00:01<00:01,  4.20it/s, val_loss=9.5]"
PATTERN = r"val loss ([\d.]+)"
TABLE = re.findall(r"^\| `(.*)` \| (0.25|nan|nothing) \|$", (ROOT / "docs/scripts.md").read_text(), re.M)


def evaluations(output, metric="val_loss", **patterns):
    splitter, reader = LineSplitter(1), Reader(metric, patterns)
    lines = splitter.feed(output.encode(errors="surrogateescape")) + splitter.feed(b"")
    return [found.values for found in map(reader.read, lines) if found]


def curve(output, metric="val_loss", **patterns):
    return [values[metric] for values in evaluations(output, metric, **patterns)]


def test_the_manuals_table():
    assert len(TABLE) == 9
    for line, value in TABLE:
        assert [*map(str, curve(line))] == ([] if value == "nothing" else [value]), line


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("\x1b[1;32mval_loss\x1b[0m=\x1b[36m1.5\x1b[0m\r\n", [1.5]),
        ("best_val_loss=1 val_loss=2 val_loss_ema=3 a/val_loss=4", [2]),
        ("{'val_loss': np.float64(1.5), 'lr': 3}\n{'val_loss': tensor([2.])}", [1.5, 2]),
        ('{"metrics": {"val_loss": -1e-3}}', [-0.001]),
        ("val_loss = 1,234.5.\nval_loss: 3/10\nval_loss: 12:30\nval_loss=info", [1234.5]),
        ("\udcff\udcfe val_loss=1\n" + "x" * 10**6 + " val_loss=2", [1, 2]),
        ("val_loss=9\rval_loss=8\rval_loss=1\nval_loss=7\r", [1]),
        (BAR.format(50) + BAR.format(100) + "\nval_loss=1\n" + BAR.format(50) + "val_loss=2\n", [1, 2]),
        ("1: val_loss=0.51234\nSaved with val_loss=0.512\n2: val_loss=0.51234", [0.51234, 0.51234]),
    ],
    ids=range(9),
)
def test_plain_lines(output, expected):
    assert curve(output) == expected


def test_values_since_the_last_epoch_belong_to_the_next():
    output = 'loss=3\nloss=2 lr: 0.1\nval_loss=1\n{"val_loss": 4, "train": {"loss": 5}, "ok": true}'
    assert evaluations(output) == [{"loss": 2, "lr": 0.1, "val_loss": 1}, {"val_loss": 4, "train.loss": 5}]
    assert evaluations("loss=3\nval loss 1 lr=2", val_loss=PATTERN) == [{"val_loss": 1}]


def test_a_name_may_have_a_space_but_not_two_values():
    line = "train loss: 1, val loss: 2"
    assert evaluations(line, "val loss") == [{"val loss": 2}]
    with pytest.raises(AmbiguousLine):
        curve(line, "loss")


@pytest.mark.parametrize("order", ["1212", "1122", "2112"])
def test_a_plateau_that_is_printed_and_logged_counts_once_in_any_order(order):
    reader = Reader("acc", {})
    assert sum(reader.read(Line("acc=0.5", int(stream))) is not None for stream in order) == 2


def test_a_narrow_pattern_loses_neither_an_exponent_nor_a_divergence():
    small, ended, diverged = curve("val loss 1.2e-05\nval loss 3.5.\nval loss nan", val_loss=PATTERN)
    assert (small, ended) == (1.2e-05, 3.5) and math.isnan(diverged)


def test_a_pattern_reads_a_bar_only_if_it_asks_to():
    output = BAR.format(50) + BAR.format(100) + "\n"
    assert curve(output, val_loss=r"val_loss=([\d.]+)") == []
    assert curve(output, val_loss=r"100%.*val_loss=([\d.]+)") == [9.5]


@pytest.mark.parametrize(
    "line", ["step 5: train loss 1.5, val loss 9.5", "Validation (loss)   9.5 | acc 3", BAR.format(100)[1:]]
)
def test_the_suggested_pattern_works(line):
    assert curve(line, val_loss=suggest_pattern("val_loss", ["seed 3", line, "took 4 s"])) == [9.5]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.floats(allow_nan=False), min_size=1, max_size=4),
    st.sampled_from(["m={}", "\x1b[1mm\x1b[0m: {}, é", "junk\r{{'m': {}}}", "m=tensor({})\r"]),
    st.integers(1, 9),
    st.binary(max_size=30),
)
def test_any_number_is_read_back_however_the_output_is_cut(values, form, size, noise):
    data = noise.replace(b"m", b"") + "".join(f"\n{form.format(value)}\n" for value in values).encode()
    splitter, reader = LineSplitter(1), Reader("m", {})
    lines = [line for at in range(0, len(data), size) for line in splitter.feed(data[at : at + size])]
    assert [found.values["m"] for found in map(reader.read, lines) if found] == values
