"""The JSON Schema of space files, for completion in editors. It follows from `Settings`."""

import json
from typing import Any

from tune.config.settings import Settings
from tune.space.grammar import KINDS
from tune.space.ranges import RANGES

_VALUE = {"$ref": "#/$defs/Value"}
_REFERENCE = {"type": "string", "pattern": r"\$\{"}
_NUMBER = {"$ref": "#/$defs/Number"}
_MODIFIERS = {
    "step": {"description": "The distance between values, counted from the low end.", **_NUMBER},
    "round": {"description": "Rounds each value to the nearest multiple of this.", **_NUMBER},
    "weights": {"description": "How often each option is drawn.", "type": "array", "items": _NUMBER},
    "default": {"description": "Your present best guess. The baseline runs it."},
}


def schema_text() -> str:
    schema = Settings.model_json_schema()
    for model in (schema, *schema["$defs"].values()):
        model["properties"] = {key: _setting(rule) for key, rule in model["properties"].items()}
    del schema["properties"]["name"]["default"]  # it is the file's stem
    schema["properties"]["epochs"]["anyOf"].append({"type": "object", **_VALUE})
    del schema["properties"]["trainable"]["default"]  # it is the one that runs a command
    schema["properties"] |= {
        "params": {"description": "What the trainable gets. Any value may be a distribution.", **_VALUE},
        "first_trials": {
            "description": "Parameters to try first.",
            "type": "array",
            "items": {"type": "object"},
        },
        "extends": {"description": "A space file to start from.", "type": "string"},
        "$schema": {"type": "string"},
    }
    # To a YAML 1.1 reader, 1e-3 is text.
    exponent = {"type": "string", "pattern": "^[-+]?[0-9._]+([eE][-+]?[0-9]+)?$"}
    schema["$defs"] |= {"Value": _value(), "Number": {"anyOf": [{"type": "number"}, exponent, _REFERENCE]}}
    required = schema.pop("required")
    goals = required, ["objectives", *(key for key in required if key not in ("metric", "mode"))]
    whole = [{"required": [key, *goal]} for key in ("trainable", "command") for goal in goals]
    schema["anyOf"] = [*whole, {"required": ["extends"]}]
    titled = {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Space file"}
    return json.dumps(titled, indent=2) + "\n"


def _setting(rule: dict[str, Any]) -> dict[str, Any]:
    """Any setting may also come from the environment."""
    notes: dict[str, Any] = {
        key: rule.pop(key) for key in ("description", "examples", "default") if key in rule
    }
    rule.pop("title", None)
    if not isinstance(notes.get("default"), str | int | float):
        notes.pop("default", None)
    return {**notes, "anyOf": [*rule.get("anyOf", [rule]), _REFERENCE]}


def _value() -> dict[str, Any]:
    pair = {"type": "array", "items": _NUMBER, "minItems": 2, "maxItems": 2}
    kinds = {kind: {"description": f"{f.pair}, as in {f.example}", **pair} for kind, f in RANGES.items()}
    kinds |= {
        "choice": {"description": "One of these.", "type": "array", "minItems": 1, "items": _VALUE},
        "literal": {"description": "Passed on untouched."},
    }
    beside = {}
    for kind, takes in KINDS.items():
        modifiers = {key: _MODIFIERS[key] for key in takes}
        beside[kind] = {"propertyNames": {"enum": [kind, *takes]}, "properties": modifiers}
    return {"properties": kinds, "dependentSchemas": beside, "additionalProperties": _VALUE, "items": _VALUE}
