import random
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from tune.config import SweepConfig, load_space
from tune.config.convert import convert_file


@dataclass
class Converted:
    text: str
    notes: str
    config: SweepConfig

    def draws(self, count=400):
        rng = random.Random(0)
        return [self.config.params.sample(rng)["x"] for _ in range(count)]

    def ends(self):
        return [self.config.params.draw(lambda axis, e=end: getattr(axis, e))["x"] for end in ("low", "high")]

    def says(self, message):
        """On standard error, and in a comment."""
        comments = " ".join(
            line.strip(" #") for line in self.text.splitlines() if line.strip().startswith("#")
        )
        return message in self.notes and message in comments


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Converts a text, and loads the result. What the source lacks is given only to the loading."""
    monkeypatch.chdir(tmp_path)

    def run(text, *arguments, file="source.yaml", program=None):
        Path(file).write_text(textwrap.dedent(text).lstrip("\n"))
        draft = convert_file(Path(file), arguments, program)
        Path("space.yaml").write_text(draft.to_yaml())
        lacking = {"trainable": "json", "metric": "m", "mode": "min", "trials": 5, "epochs": 50}
        if "command" in draft.document:
            del lacking["trainable"]
        overrides = {key: value for key, value in lacking.items() if key not in draft.document}
        return Converted(
            draft.to_yaml(), "\n".join(draft.notes), load_space("space.yaml", overrides=overrides)
        )

    return run
