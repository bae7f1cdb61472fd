import random
import textwrap

import pytest

from tune.config import load_space
from tune.errors import InputError

HEAD = "trainable: train.py\nmetric: val/score\nmode: max\ntrials: 24\nepochs: 9\n"


class Folder:
    """A current folder with a trainable. The text of a space goes below HEAD, so it starts at line 6."""

    def __init__(self, path):
        self.path = path
        self.write("train.py", "raise SystemExit('reading a space must not run the trainable')")

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return file

    def load(self, text="params: {x: {uniform: [0, 1]}}", *arguments):
        self.write("s.yaml", HEAD + textwrap.dedent(text).lstrip("\n"))
        return load_space("s.yaml", arguments)

    def error(self, *arguments):
        with pytest.raises(InputError) as caught:
            self.load(*arguments)
        return str(caught.value)

    def warnings(self, *arguments):
        return "\n".join(self.load(*arguments).warnings)

    def draws(self, value, count=300):
        """Samples of one parameter, which is written at line 7."""
        params, rng = self.load(f"params:\n  x: {value}").params, random.Random(0)
        return [params.sample(rng)["x"] for _ in range(count)]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Folder(tmp_path)
