import json
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.docs.test_pages import ROOT
from tune.errors import CommandError
from tune.protocol.job import Command, StepPlan
from tune.protocol.messages import Warned
from tune.scoring.objective import Constraint, Objective
from tune.script.curve import Curve, Epoch
from tune.script.output import Lines, Output
from tune.script.parsing import AmbiguousMetric, Parser, likely_places, pattern_for

BAR = "\rEpoch 1: {0}%|██  | 2/4 [00:01<00:01,  4.20it/s, val_loss=9.5]"
PATTERN = r"val loss ([\d.]+)"
TABLE = re.findall(r"^\| `(.*)` \| (0.25|nan|nothing) \|$", (ROOT / "docs/scripts.md").read_text(), re.M)


def events(pieces, metric, patterns, epochs=99, step=None, constrained=()):
    """Each piece is a stream and some bytes."""
    objective = Objective(metric, "min", epochs, constraints=[*map(Constraint, constrained)])
    output = Output(Parser(metric, objective.names, patterns, step and step.name))
    curve, lines, found = Curve(objective, Command((), patterns, step=step)), {1: Lines(), 2: Lines()}, []
    for stream, data in [*pieces, (1, b"")]:
        for reading in output.read(lines[stream].feed(data), stream):
            found += curve.read(reading)
    return [*found, *curve.close()]


def evaluations(output, metric="val_loss", epochs=99, step=None, constrained=(), **patterns):
    data = output.encode(errors="surrogateescape")
    pieces = [(1, data[at : at + 2**16]) for at in range(0, len(data), 2**16)]
    found = events(pieces, metric, patterns, epochs, step, constrained)
    assert not [one for one in found if isinstance(one, Warned)]
    return [one.values for one in found if isinstance(one, Epoch) and one.number]


def curve(output, metric="val_loss", **patterns):
    return [values.get(metric) for values in evaluations(output, metric, **patterns)]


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
        ("\udcff\udcfe val_loss=1\n" + "." * 10**7 + " val_loss=2", [1, 2]),
        ("val_loss=9\rval_loss=8\rval_loss=1\nval_loss=7\r", [1]),
        (BAR.format(50) + BAR.format(100) + "\nval_loss=1\n" + BAR.format(50) + "val_loss=2\n", [1, 2]),
        ("1: val_loss=0.51234\nSaved with val_loss=0.512\n2: val_loss=0.51234", [0.51234, 0.51234]),
    ],
    ids=range(9),
)
def test_plain_lines(output, expected):
    assert curve(output) == expected


def test_values_since_the_last_epoch_belong_to_the_next():
    output = 'loss=3\nloss=2 lr: 0.1\n{"val_loss": 1}\n{"val_loss": 4, "train": {"loss": 5}, "ok": true}'
    assert evaluations(output) == [{"loss": 2, "lr": 0.1, "val_loss": 1}, {"val_loss": 4, "train.loss": 5}]
    assert evaluations("loss=3\nval loss 1 lr=2", val_loss=PATTERN) == [{"val_loss": 1}]


def test_a_name_may_have_a_space_but_not_two_values():
    line = "train loss: 1, val loss: 2"
    assert evaluations(line, "val loss") == [{"val loss": 2}]
    with pytest.raises(AmbiguousMetric):
        curve(line, "loss")


@pytest.mark.parametrize("order", ["1212", "1122", "2112"])
def test_a_plateau_that_is_printed_and_logged_counts_once_in_any_order(order):
    found = events([(int(stream), b"acc=0.5\n") for stream in order], "acc", {})
    assert sum(isinstance(one, Epoch) for one in found) == 2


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
    (place,) = likely_places("val_loss", ["seed 3", line, "took 4 s"])
    assert curve(line, val_loss=pattern_for(place, ())) == [9.5]


@pytest.mark.parametrize(
    "form",
    [
        "[{n}]\ttraining's loss: {a}\tvalid_1's loss: {b}",
        "epoch {n} loss={a} | val loss={b}",
        "train epoch {n} loss={a}\nval epoch {n} loss={b}",
        "epoch {n} loss={a}\nepoch {n} held out: loss={b}",
        "step {n}0 loss={a}\nepoch {n} loss={b}",
        "loss={a} (train)\nloss={b} (test)",
        '{{"loss": {a}, "split": "train"}}\n{{"loss": {b}, "split": "val"}}',
        "Train {n}\nTrain: [3/9] loss: {a}\nTest: [9/9] loss: {b}",
    ],
    ids=range(8),
)
def test_two_values_are_both_shown_with_a_pattern_for_each(form):
    output = "\n".join(form.format(n=n, a=n + 0.25, b=n + 0.5) for n in (1, 2, 3))
    with pytest.raises(AmbiguousMetric) as asked:
        curve(output, "loss")
    first, second = asked.value.places
    assert curve(output, "loss", loss=pattern_for(first, [second])) == [1.25, 2.25, 3.25]
    assert curve(output, "loss", loss=pattern_for(second, [first])) == [1.5, 2.5, 3.5]


@pytest.mark.parametrize(
    ("output", "patterns"),
    [
        ("train loss 1, val loss 2", {"loss": r"loss ([\d.]+)"}),
        ("batch loss=1\nbatch loss=2\nbatch loss=3\nmean loss=4\nbatch loss=5", {}),
        ("train loss=1\ntrain loss=2\nloss=3", {}),
    ],
    ids=range(3),
)
def test_a_training_value_is_not_scored_unasked(output, patterns):
    with pytest.raises(AmbiguousMetric):
        curve(output, "loss", epochs=2, **patterns)


@pytest.mark.parametrize(
    "output",
    [
        "val_loss=1\nval_loss=2\nval_loss=3",
        "epoch 1 val_loss=1\nepoch 2 val_loss=2\nFinal val_loss=3\nOn the test set: val_loss=4",
        "warmup epoch 1 val_loss=1\nfinetune epoch 2 val_loss=2",
        "Mon Jan 31 11:59 PM val_loss=1\nTue Feb 1 12:00 AM val_loss=2",
        "9/9 - 1s/step - val_loss: 1\n9/9 - 900ms/step - val_loss: 2",
        "Epoch 1/2\nval_loss=1\nEpoch 2/2\nNEW val_loss=2",
        "Saved at val_loss=1\nepoch 1 val_loss=1\nepoch 2 val_loss=2",
    ],
    ids=range(7),
)
@pytest.mark.parametrize("epochs", [2, 9])
def test_a_last_evaluation_and_a_changed_prefix_are_no_reason_to_ask(output, epochs):
    assert curve(output, epochs=epochs)[:2] == [1, 2]


def test_a_coarse_repeat_in_a_line_on_saving_is_no_epoch():
    assert curve("val_loss=0.2\nSaved at val_loss=0.20\nval_loss=0.1342\nSaved at val_loss=0.13") == [
        0.2,
        0.1342,
    ]


@pytest.mark.parametrize("steps", [(10, 20, 10), (10, 10, 10)])
def test_a_step_that_does_not_count_on_is_refused(steps):
    with pytest.raises(CommandError, match="counts on through the whole training"):
        curve("".join(f"n={step} m=1\n" for step in steps), "m", step=StepPlan("n", 100))


def test_episodes_of_uneven_length_get_the_advice_to_use_step():
    output = "".join(f"global_step={n * n}, reward={n}\n" for n in range(1, 9)).encode()
    assert any(
        "step: {name: global_step" in getattr(one, "text", "") for one in events([(1, output)], "reward", {})
    )


def test_a_loggers_prefix_is_no_metric():
    prefixes = "[INFO|trainer.py:4208]", "| __main__:train:42 -", "[root:7]", "I1231 x.cc:9]", "INFO:root:"
    assert evaluations("\n".join(f"{prefix} lr:3" for prefix in prefixes) + " val_loss=1") == [
        {"lr": 3, "val_loss": 1}
    ]


def test_the_spaces_names_are_read_however_many_others_there_are():
    settings = "".join(f"option_{'x' * n}={n}\n" for n in range(150))
    wide = json.dumps({f"class_{n}_average_precision": n for n in range(5000)} | {"val_loss": 2, "ms": 4})
    noise = "loading\n" * 10**5
    first, second = evaluations(
        f"ms=3\n{settings}{noise}loss=5\nval_loss=1\nms=6\n", constrained=["ms"]
    ) + evaluations(wide, constrained=["ms"])
    assert (first["ms"], first["loss"], second["ms"], second["val_loss"]) == (3, 5, 4, 2) and len(
        second
    ) < 110


@pytest.mark.parametrize(("mean", "expected"), [(False, [3, None, 8, 9]), (True, [2, None, 6, 9])])
def test_steps_make_the_epochs(mean, expected):
    points = (0, 99), (3, 1), (10, 3), (21, 4), (29, 8), (35, 9), (42, 99)
    output = "\n".join(f"at step {step}:\nreward={value}" for step, value in points)
    assert curve(output, "reward", epochs=4, step=StepPlan("step", 40, mean)) == expected


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sets(st.integers(1, 1000), min_size=1, max_size=30), st.integers(1, 12))
def test_an_epoch_has_the_last_value_of_its_steps(steps, epochs):
    output = "\n".join(f"n={step}, m={step}" for step in sorted(steps))
    last = {-(-step * epochs // 1000): step for step in sorted(steps)}
    expected = [last.get(epoch) for epoch in range(1, max(last) + 1)]
    assert curve(output, "m", epochs=epochs, step=StepPlan("n", 1000)) == expected


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.floats(allow_nan=False), min_size=1, max_size=4),
    st.sampled_from(["m={}", "\x1b[1mm\x1b[0m: {}, é", "junk\r{{'m': {}}}", "m=tensor({})\r"]),
    st.integers(1, 9),
    st.binary(max_size=30),
)
def test_any_number_is_read_back_however_the_output_is_cut(values, form, size, noise):
    data = noise.replace(b"m", b"") + "".join(f"\n{form.format(value)}\n" for value in values).encode()
    found = events([(1, data[at : at + size]) for at in range(0, len(data), size)], "m", {})
    assert [one.values["m"] for one in found if isinstance(one, Epoch)] == values
