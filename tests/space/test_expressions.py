"""The expressions of `require`."""

import contextlib
import random

import pytest

from tune.space.expressions import Expression
from tune.space.scalars import Unclear

PARAMS = {
    "width": 48,
    "heads": 6,
    "lambda": 0.1,
    "off": None,
    "flag": True,
    "drop-rate": 0.2,
    "sizes": [8, 16, 32],
    "optimizer": {"type": "SGD", "lr": 1e-3},
}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("width % heads == 0", True),
        ("width%5==0", False),
        ("width // heads in [4, 8] and 2 ** 3 == 8", True),
        ("0 < optimizer.lr <= 1e-3 < lambda", True),
        ("lambda + ${params.drop-rate} == 0.3", True),
        ("0.3 % lambda == 0", True),
        ("optimizer.type == 'SGD' and optimizer.type not in (\"Adam\", 'width')", True),
        ("'SG' in optimizer.type", True),
        ("sizes.0 < sizes[1] < sizes[-1] == max(sizes)", True),
        ("sum(sizes) == 56 and len(sizes) == 3 and min(width, heads) == abs(-6)", True),
        ("sizes == [8, 16, 32.0]", True),
        ("off == null or off > 1", True),
        ("flag and not false", True),
        ("flag == 1", False),
        ("width ** 0.5 < 7", True),
        ("width / (heads - 6) > 0", False),
        ("9 ** 9 ** 9 ** 9 > 0", False),
        # A parameter of a branch that was not taken.
        ("optimizer.beta < 0", True),
        ("not optimizer.beta < 0", True),
        ("optimizer.beta < 0 and width < 0", False),
        ("optimizer.beta < 0 or width < 0", True),
    ],
)
def test_a_rule_means_what_it_says(text, holds):
    assert Expression(text).holds(PARAMS) is holds


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').system('touch ran')",
        "open('ran', 'w') == 1",
        "(lambda: 1)() == 1",
        "[x for x in sizes] == 1",
        "(width).real == 1",
        "f'{width}' == 'a'",
        "(y := 1) == 1",
        "width if flag else 1",
        "width | 1",
        "max(sizes, key=1)",
        "width > 1 # and heads > 9",
        "width = 4",
        "1j == 1",
        "-" * 900 + "1",
        "(" * 400 + "1" + ")" * 400,
        "",
    ],
)
def test_anything_else_is_refused_and_never_run(here, text):
    with pytest.raises(Unclear):
        Expression(text)
    assert not [*here.path.glob("ran")]


@pytest.mark.parametrize("text", ["width", "optimizer.type * 3 == 1", "off < 1", "width in 3", "flag and 1"])
def test_a_value_of_the_wrong_kind_is_named(text):
    with pytest.raises(Unclear, match="expected"):
        Expression(text).holds(PARAMS)


def test_random_sums_agree_with_python():
    rng, values = random.Random(0), {"a": 7, "b": -3, "c": 12}

    def term(depth):
        if not depth:
            return rng.choice([*values, "2", "5"])
        return f"({term(rng.randrange(depth))} {rng.choice(['+', '-', '*', '//', '%'])} {term(depth - 1)})"

    for _ in range(300):
        text = f"{term(3)} {rng.choice(['<', '<=', '==', '!=', '>'])} {term(2)} or not a > {term(1)}"
        try:
            expected = eval(text, {}, values)
        except ZeroDivisionError:
            expected = False
        assert Expression(text).holds(values) is expected, text


def test_random_text_is_a_rule_or_is_refused():
    rng = random.Random(0)
    words = [
        *PARAMS,
        *"()[],.'\"$*/%<-_0\\\n\0é",
        "**",
        "==",
        " in ",
        " or ",
        "not ",
        "max(",
        "abs(",
        "1e999",
    ]
    results = []
    for _ in range(5000):
        with contextlib.suppress(Unclear):
            results.append(Expression("".join(rng.choices(words, k=rng.randint(1, 6)))).holds(PARAMS))
    assert {*results} == {True, False}
