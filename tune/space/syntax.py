"""Explains YAML's syntax errors by their likely cause, which the parser's own words seldom name."""

import re

import yaml

from tune.space import bounds

_CAUSES = [
    (r"^ *\t", "a tab in the indentation", "Indent with spaces."),
    (
        r"[\u00a0\u2000-\u200b\u202f\u3000]",
        "a non-breaking or invisible space",
        "Type plain spaces.",
    ),
    (r"[\u2018\u201c\u201d\u201e]", "curly quotes, which are not quotes to YAML", 'Type plain quotes: "'),
    (r"^(<{7}|={7}|>{7})", "a merge conflict marker", "Finish the merge."),
    (r"^\s*```", "a Markdown code fence", "Delete the line."),
    (r"^\s*(//|/\*)|,\s*//", "a comment in JavaScript's style", "Start comments with #."),
    (r'"[^"]*\\[^"\\nt]', "a backslash inside double quotes", "Use single quotes, or forward slashes."),
    (
        r"(\[|(?<!\$)\{)[^\"']*\$\{",
        "a reference inside [ ] or { } with no quotes",
        'Write it as "${params.width}".',
    ),
    (r"\uff1a", "a full-width colon", "Type a plain colon and a space."),
    (r"(^|,|(?<!\$)\{)\s*[\w.]+:[^\s/\\]", "no space after a colon", "Write key: value"),
    (r"^\s*[\w.]+\s*=", "= where YAML has a colon", "Write key: value"),
    (
        r"^\s*[\w.]+: +[^\s\[{\"'][^:]*: ",
        "two colons on one line",
        "Put the inner part in { }, or text in quotes.",
    ),
]


def explain(error: yaml.YAMLError, text: str) -> tuple[int, str, str]:
    """The line, what is wrong, and the fix."""
    lines = text.split("\n")
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        control = re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start()) + 1 if control else 1
        return (
            line,
            "a control character, which YAML does not allow",
            "Delete it, and save the file as UTF-8.",
        )
    found = min(error.problem_mark.line, len(lines) - 1)
    started = min(error.context_mark.line, found) if error.context_mark else found
    context = error.context or ""
    if "depth" in (error.problem or ""):  # libyaml's own limit, met while it looks ahead
        return found + 1, f"nested deeper than the limit of {bounds.DEPTH} levels", "Flatten it."
    # A parser often notices a fault only on the next line. A // comment passes for text even longer.
    comments = [index for index, line in enumerate(lines[:found]) if line.lstrip().startswith("//")]
    for index in dict.fromkeys((*comments[:1], found, max(found - 1, 0), started)):
        code = lines[index][:1000].split(" #")[0]
        for pattern, what, fix in _CAUSES:
            if not code.startswith("#") and re.search(pattern, code):
                return index + 1, what, fix
    if "flow" in context:
        return started + 1, "a [ or { is not closed, or a comma is missing", "Match the brackets and commas."
    if "quoted" in context:
        return (
            started + 1,
            f"a quote is not closed, or holds a bad escape ({error.problem})",
            "Match the quotes.",
        )
    if "simple key" in context:
        return started + 1, "this line is not key: value", "Add the colon, or start a comment with #."
    fix = "Line up keys of the same level, and put text that has special characters in quotes."
    return found + 1, f"not valid YAML ({error.problem})", fix
