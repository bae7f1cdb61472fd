"""The porting guide's examples, as the scripts before and after."""

import re
from pathlib import Path
from typing import NamedTuple

PAGES = "porting", "language-models", "rl", "lightning", "trainer"
GUIDE = "".join((Path(__file__).parents[2] / f"docs/{page}.md").read_text() for page in PAGES)


class Example(NamedTuple):
    before: str
    after: str
    space: str


def _without(sign, diff):
    return "".join(f"{line[1:]}\n" for line in diff.splitlines() if not line.startswith(sign))


EXAMPLES = {
    title: Example(_without("+", diff), _without("-", diff), space)
    for title, diff, space in re.findall(
        r"^## ([^\n]*)(?:(?!^## ).)*?```diff\n(.*?)```\s*```yaml\n(.*?)```", GUIDE, re.S | re.M
    )
}
LIGHTNING, TRAINER = EXAMPLES["Lightning"], EXAMPLES["The Hugging Face Trainer"]


def write_script(folder, code):
    """Under a name of its own, since a process imports each file once."""
    path = folder / f"script_{len(list(folder.glob('*.py')))}.py"
    path.write_text(code)
    return str(path)


def edited(code, old, new):
    assert old in code
    return code.replace(old, new)
