import textwrap

import pytest

from tune.trial.usage import loop_usage, module_usage


def usage(body):
    return loop_usage(f"def train():\n    for epoch in epochs:\n{textwrap.indent(body, ' ' * 8)}", 2, "score")


@pytest.mark.parametrize(
    "body",
    [
        "x += 1\nprint(x)",
        "x += 1\nif x % 10 == 0:\n    writer.add_scalar('a', 1, x)",
        "x.append(loss.item())",
        "x = max(x, value)\nsave_checkpoint(model, x)",
        "if value > x:\n    x, best = value, copy.deepcopy(model.state_dict())",
        "x += 1\ntrial.report({'score': value, 'steps': x})",
        "x = 0\nfor batch in loader:\n    x += 1\n    step(x)",
        "x += 1\nassert x < 100",
    ],
)
def test_a_variable_that_is_only_shown_or_is_set_first_steers_nothing(body):
    assert "x" not in usage(body).steering


@pytest.mark.parametrize(
    ("body", "decides"),
    [
        ("x += 1\ngroup['lr'] = 1 / x", False),
        ("rate = schedule(x)\nx += 1", False),
        ("y = x * 2\nx += 1\nmodel(y)", False),
        ("x.append(1)\nupdate(random.choice(x))", False),
        ("x = max(x, value)\ntrial.report({'score': x})", False),
        ("def grow():\n    model.scale = x\ngrow()", False),
        ("if ready:\n    x = 0\nmodel(x)", False),
        ("x += 1\nif x % 4 == 0:\n    optimizer.step()", True),
        ("if value < x:\n    x, bad = value, 0\nif bad > 3:\n    break", True),
        ("if x.should_stop(value):\n    return", True),
    ],
)
def test_any_other_use_steers(body, decides):
    found = usage(body)
    assert "x" in found.steering and ("x" in found.deciding) == decides


def test_a_modules_variable_steers_only_if_a_function_uses_it_quietly():
    source = """
        def train():
            global calls, steps
            calls, steps = calls + 1, steps + 1
            loads.append(1)
            if loud:
                raise RuntimeError
        def rate():
            return 1 / other.count / scale
        """
    steering = module_usage(textwrap.dedent(source), "score").steering
    assert {"scale", "other.count"} <= steering and steering.isdisjoint({"calls", "steps", "loads", "loud"})
