import pytest

from tune.space import bounds


def lines(count, line):
    return "".join(f"  {line.format(i=i + 1, before=i)}\n" for i in range(count))


TOO_LARGE = {
    "file": "params: {}\n#" + "x" * bounds.FILE_BYTES,
    "nesting": "params:\n  x: " + "[" * 50 + "]" * 50,
    "endless nesting": "params:\n  x: " + "[" * 100_000,
    "aliases": "params:\n  a0: &a0 [1, 1]\n" + lines(30, "a{i}: &a{i} [*a{before}, *a{before}]"),
    "nested aliases": "params:\n  a0: &a0 [1]\n" + lines(60, "a{i}: &a{i} [*a{before}]"),
    "long aliases": f"params:\n  a: &a {'x' * 100_000}\n" + lines(100, "b{i}: *a"),
    "references": "params:\n  a0: xx\n" + lines(30, "a{i}: ${{params.a{before}}}${{params.a{before}}}"),
    "chain": "params:\n  a0: 1\n" + lines(2000, "a{i}: ${{params.a{before}}}"),
    "parameters": "params:\n" + lines(bounds.SEARCHED_PARAMETERS + 1, "a{i}: {{int: [0, 1]}}"),
    "grid": "sampler: grid\nparams:\n" + lines(7, "a{i}: {{int: [0, 9]}}"),
    "first trials": f"first_trials: [{'{}, ' * 300}]\nparams:\n" + lines(100, "a{i}: 1"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_past_a_limit_is_a_short_refusal(here, name):
    message = here.error(TOO_LARGE[name])
    assert "limit" in message and len(message) < 400


def test_a_long_chain_of_files_is_refused(here):
    for i in range(20):
        here.write(f"{i}.yaml", f"extends: {i + 1}.yaml")
    assert "limit of 10 extended files" in here.error("extends: 0.yaml")


def test_the_most_parameters_are_accepted(here):
    space = here.load("params:\n" + lines(bounds.SEARCHED_PARAMETERS, "a{i}: {{int: [0, 1]}}"))
    assert space.params.size == 2**bounds.SEARCHED_PARAMETERS


def test_a_flood_of_errors_is_cut_short(here):
    message = here.error("params:\n" + lines(500, "a{i}: None"))
    assert message.endswith("Fix these first.") and message.count("\n") < 110
