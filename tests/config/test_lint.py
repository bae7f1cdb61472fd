import pytest

X = "params: {x: {uniform: [0, 1]}}"


@pytest.mark.parametrize(
    ("value", "warning"),
    [
        ("{uniform: [1e-6, 1e-1]}", "5 decades on a linear scale"),
        ("{int: [2, 11], step: 4}", "11 is out of reach: steps of 4 from 2 end at 10"),
        ("{uniform: [0, 1], default: 2}", "the default, 2, is not among"),
        ("{int: [2, 10], step: 4, default: 3}", "the default, 3, is not among"),
        ("{choice: [a, b], default: c}", "the default, c, is not among"),
        ("{choice: [1, 2, 1]}", "1 is listed 2 times"),
        ("{choice: [0, {uniform: [1, 2], default: 1}]}", "takes the first option"),
        ("{choice: [0.1, '1e-3']}", "text, not a number"),
        ("{choice: [yes, no]}", "counts any text as true"),
        ("{choice: [16,32, 64]}", "read as two numbers"),
        ("no", "counts any text as true"),
        ("010", "read as the number 10"),
        ("10**-3", "Nothing is computed"),
        ("1e -3", "text, not as a number"),
        ("relu,gelu", "one text"),
        ("tune.uniform(0, 1)", "is not searched"),
        ("[0.1, 0.01]", "{choice: [0.1, 0.01]}"),
        ("{value: 0.1}", "passed on as the mapping"),
        ("", "there is no value"),
    ],
)
def test_a_suspicious_parameter_gets_a_warning_at_its_line(here, value, warning):
    [only] = here.load(f"params:\n  lr: {value}\n  y: {{uniform: [0, 1]}}").warnings
    assert only.startswith("s.yaml:7: params.lr") and warning in only


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        (["metric=val_loss"], "Write mode: min"),
        (["metric=val/diceLoss"], "Write mode: min"),
        (["metric=acc1", "mode=min"], "Write mode: max"),
        (["params.x=1"], "nothing to search"),
        (["params.x={int: [1, 500]}", "sampler=grid"], "the grid has 500 configurations"),
        (["asha.grace=9"], "no trial can be stopped"),
        (["asha.factor=2", "epochs=1"], "no trial can be stopped"),
        (["score={mean_of_last: 10}"], "last 10 epochs"),
        (["first_trials=[{x: 2}]"], "outside the space"),
        (["first_trials=[{x: 0}, {x: 1}]", "trials=1"], "before all of the first trials"),
    ],
)
def test_suspicious_settings_get_a_warning(here, arguments, warning):
    [only] = here.load(X, *arguments).warnings
    assert warning in only


@pytest.mark.parametrize(
    "argument",
    [
        "metric=neg_loss",
        "metric=glossary/score",
        "epochs=1",
        "params.x={uniform: [0.01, 0.99]}",
        "params.x={uniform: [0, 0.3], step: 0.1, default: 0.3}",
        "params.x={choice: [no, on, off, cosine]}",
        "params.x={choice: [1, true, '1']}",
        "params.seed={int: [1, 100000]}",
        "params.more=['no', 2026-01-02, 1:30, 1.2.3, '1.10', resnet18, [64,64]]",
    ],
)
def test_a_sound_space_gets_none(here, argument):
    assert here.warnings(X, argument) == ""
