"""`docs/fit.md` against the code."""

import inspect
import re
from pathlib import Path

import pytest

from tests.harness import run_trial
from tune.config import load_space
from tune.loop import stock
from tune.loop.settings import Settings

MANUAL = (Path(__file__).parents[2] / "docs" / "fit.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```(python|yaml)\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("index", range(len(EXAMPLES)))
def test_an_example_trains(tmp_path, index):
    language, text = EXAMPLES[index]
    path = tmp_path / f"manual_{index}.{'py' if language == 'python' else 'yaml'}"
    path.write_text(text)
    trainable, params = str(path), {"lr": 0.01}
    if language == "yaml":
        space = load_space(path)
        assert space.warnings == ()
        trainable, params = space.trainable, space.params.defaults()
    run = run_trial(trainable, tmp_path, params, epochs=5, metric="val/accuracy")
    assert max(run.curve("val/accuracy")) > 0.85


def test_the_settings_table_is_complete():
    table = MANUAL.partition("## Settings")[2].partition("\n## ")[0]
    first_cells = "".join(re.findall(r"^\|([^|]*)", table, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Settings.model_fields)


@pytest.mark.parametrize("name", stock.__all__)
def test_a_stock_component_is_listed_with_its_arguments(name):
    parameters = inspect.signature(getattr(stock, name)).parameters.values()
    own = [
        p.replace(annotation=p.empty) for p in parameters if p.name not in ("optimizer", "output", "target")
    ]
    assert (f"| `{name}` | `{', '.join(map(str, own))}` |" if own else f"| `{name}` | |") in MANUAL
