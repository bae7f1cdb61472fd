"""The shipped spaces, and the JSON Schema that is shipped for editors."""

import json
from importlib.resources import files

import jsonschema
import pytest
import yaml

from tune.config import SweepConfig, load_space, read_data
from tune.config.schema import schema_text

SHIPPED = sorted(path for path in files("search_spaces").iterdir() if path.suffix in (".yaml", ".json"))
SCHEMA = jsonschema.Draft202012Validator(json.loads(schema_text()))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_a_shipped_space_is_sound_from_any_folder(here, path):
    space = load_space(path.name)
    assert space.warnings == ()
    assert SweepConfig.from_data(space.to_data()) == space
    for data in (read_data(path), yaml.safe_load(path.read_text()), space.to_data()):
        SCHEMA.validate(data)


def test_the_schema_is_one():
    SCHEMA.check_schema(SCHEMA.schema)


@pytest.mark.parametrize(
    "change",
    [
        {"trails": 3},
        {"mode": "maximize"},
        {"trials": 0},
        {"sampler": "bayes"},
        {"asha": {"grase": 1}},
        {"asha": {"factor": 1}},
        {"params": {"a": {"b": {"uniform": [0]}}}},
        {"params": {"a": {"choice": [{"int": [0, 1], "weights": [1]}]}}},
    ],
)
def test_the_schema_finds_mistakes(here, change):
    assert not SCHEMA.is_valid(here.load().to_data() | change)
