"""What is refused on the user's machine, before any connection."""

from pathlib import Path

import pytest

from tests.sweeps import write_project
from tune import InputError
from tune.cli.arguments import Args
from tune.remote.__main__ import remote
from tune.sweep import sweep

UNFILLED = Path(__file__).parents[2] / "cluster.yaml"


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (sweep, ["space=space.yaml", f"cluster={UNFILLED}"], "head_ip is still the example's"),
        (sweep, ["space=space.yaml", "cluster=none.yaml"], "No such file"),
        (sweep, ["space=space.yaml", "cluster=space.yaml"], "it has no provider.type"),
        (sweep, ["space=space.yaml", "cluster=train.py"], "not YAML"),
        (sweep, ["space=space.yaml", "cluster=none.yaml", "trails=3"], "Did you mean trials"),
        (
            sweep,
            ["space=space.yaml", "cluster=none.yaml", "trainable=ignored.py"],
            "would not reach the cluster",
        ),
        (
            sweep,
            ["space=lr.yaml", "cluster=none.yaml", "mlflow.uri=http://me:pw@host"],
            "A password would be",
        ),
        (sweep, ["space=lr.yaml", "cluster=none.yaml", "output=ftp://host"], "write a folder, or a URI"),
        (sweep, ["cluster=none.yaml"], "space= is missing"),
        (remote, ["attach=last"], "cluster= is missing"),
        (remote, ["cluster=none.yaml", "atach=last"], "Did you mean attach"),
        (remote, ["cluster=none.yaml", "stop=last", "fetch=last"], "stop= and fetch= cannot go together"),
    ],
)
def test_a_mistake_is_named(here, command, arguments, message):
    write_project(here, "def train(params, trial):\n    a: b: c")
    (here / "ignored.py").touch()
    (here / ".gitignore").write_text("ignored.py")
    with pytest.raises(InputError, match=message):
        command(Args(arguments))
