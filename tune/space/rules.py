"""`require`: rules between parameters, and the part of a search space that they leave."""

import contextlib
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count, islice
from typing import Any

from tune.errors import did_you_mean
from tune.space import bounds
from tune.space.axis import Axis
from tune.space.diagnostics import Diagnostics
from tune.space.expressions import Expression
from tune.space.references import names_a_parameter
from tune.space.scalars import Unclear
from tune.space.search_space import SearchSpace
from tune.space.values import MISSING

Params = dict[str, Any]

# A space of up to this size is counted. Of a larger one, so many draws are tried before it is called empty.
_COUNTED = 20_000
_DRAWS_FOR_A_SHARE, _DRAWS_FOR_KINDS = 2000, 100
# So many draws in a row may break a rule before a sweep calls its space used up.
_PATIENCE = 20 * _COUNTED
_NEARBY_DRAWS = 500


class Rules:
    """A space's rules. With none, it allows everything."""

    def __init__(self, space: SearchSpace, expressions: Sequence[Expression] = ()) -> None:
        self._space, self.expressions = space, expressions

    def broken_by(self, params: Mapping[str, Any]) -> str | None:
        """The first rule that these parameters break. One that cannot be applied to them counts as broken."""
        for rule in self.expressions:
            with contextlib.suppress(Unclear):
                if rule.holds(params):
                    continue
            return rule.text
        return None

    def draws(self, rng: random.Random) -> Iterator[Params]:
        """Allowed configurations, drawn at random."""
        return self.among(self._space.sample(rng) for _ in count())

    def grid(self) -> Iterator[Params]:
        """The allowed configurations of a finite space, in order."""
        return self.among(self._space.grid() if self._space.size else (), bounds.GRID_SIZE)

    def among(self, configurations: Iterable[Params], patience: int = _PATIENCE) -> Iterator[Params]:
        """The allowed ones. It ends after `patience` others in a row."""
        misses = 0
        for params in configurations:
            misses = misses + 1 if self.broken_by(params) else 0
            if not misses:
                yield params
            elif misses > patience:
                return

    def near(self, params: Params, rng: random.Random) -> Iterator[Params]:
        """These parameters if they are allowed, and else allowed ones from ever further around them."""
        if not self.broken_by(params):
            return iter([params])
        centre = self._space.locate(params) or {}

        def around(step: int) -> Params:
            width = (step + 1) / _NEARBY_DRAWS

            def pick(axis: Axis) -> float:
                if axis not in centre or (axis.kind == "choice" and rng.random() < width):
                    return axis.at(rng.random())
                return centre[axis] if axis.kind == "choice" else axis.around(centre[axis], width / 2, rng)

            return self._space.draw(pick)

        return self.among(map(around, range(_NEARBY_DRAWS)))

    @cached_property
    def defaults(self) -> Params | None:
        """The space's defaults. Where they break a rule, the parameters that have no default give way."""
        usual = self._space.defaults()
        if not self.broken_by(usual):
            return usual
        stated = {node.axis for node in self._space.distributions if node.default is not MISSING}
        named = [path for rule in self.expressions for path in rule.paths]
        free = {axis for axis in self._space.axes if any(_overlap(axis.path, path) for path in named)}
        free -= stated
        if not free or (positions := self._space.locate(usual)) is None:
            return None
        rng, held = random.Random(0), {axis: at for axis, at in positions.items() if axis not in free}
        drawn = (self._space.draw(lambda axis: held.get(axis, axis.at(rng.random()))) for _ in count())
        return next(self.among(drawn, _COUNTED), None)

    @cached_property
    def size(self) -> int | None:
        """How many configurations are allowed. For a space that is too large to count, its whole size."""
        return sum(1 for _ in self.grid()) if self.is_counted else self._space.size

    @property
    def is_counted(self) -> bool:
        return bool(self.expressions) and (self._space.size or _COUNTED + 1) <= _COUNTED

    @cached_property
    def share(self) -> float:
        """Of all configurations if they are counted, and else of random draws."""
        if self.is_counted:
            return (self.size or 0) / (self._space.size or 1)
        rng, allowed, drawn = random.Random(0), 0, 0
        while drawn < _DRAWS_FOR_A_SHARE or (allowed < 20 and drawn < _COUNTED):
            allowed, drawn = allowed + (not self.broken_by(self._space.sample(rng))), drawn + 1
        return allowed / drawn

    @property
    def is_empty(self) -> bool:
        rng = random.Random(0)
        tried = self._space.grid() if self.is_counted else (self._space.sample(rng) for _ in range(_COUNTED))
        return next(self.among(tried, _COUNTED), None) is None


def _overlap(first: str, second: str) -> bool:
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.") or not first


def parse_rules(texts: Sequence[str], space: SearchSpace, diagnostics: Diagnostics) -> Rules:
    expressions = []
    for index, text in enumerate(texts):
        with diagnostics.catching(("require", index)):
            rule = Expression(text)
            rule.paths = [_parameter(path, space) for path in rule.paths]
            expressions.append(rule)
    return Rules(space, expressions)


def _parameter(path: str, space: SearchSpace) -> str:
    for meant in (path, path.removeprefix("params.")):
        if names_a_parameter(space.root, meant):
            return meant
    names = {node.path for node in islice(space.root.walk(), bounds.SEARCHED_PARAMETERS)} - {""}
    longer = sorted(name for name in names if name.endswith(f".{path}") or name.startswith(f"{path}-"))
    if longer:
        fix = f"Write {longer[0]}" if "-" not in longer[0] else f"Write ${{params.{longer[0]}}}"
    else:
        fix = did_you_mean(path, names) or f"Give a full dotted path. For text, write '{path}' in quotes."
    raise Unclear(f"{path} names no parameter", fix)


def check_rules(rules: Rules, space: SearchSpace, diagnostics: Diagnostics) -> None:
    """Refuses rules that meet values of the wrong kind, that leave nothing, or that the defaults break."""
    if not rules.expressions:
        return
    rng = random.Random(0)
    samples = [space.defaults(), *(space.sample(rng) for _ in range(_DRAWS_FOR_KINDS))]
    for index, rule in enumerate(rules.expressions):
        try:
            for params in samples:
                rule.holds(params)
        except Unclear as unclear:
            diagnostics.error(("require", index), f"in {rule.text}: {unclear.args[0]}", unclear.args[1])
    diagnostics.raise_errors()
    if rules.is_empty:
        tried = f"its {space.size:,} configurations" if rules.is_counted else f"{_COUNTED:,} random draws"
        alone = (rule.text for rule in rules.expressions if Rules(space, [rule]).is_empty)
        what = f"this leaves nothing of the space: none of {tried} meets {next(alone, 'all the rules')}"
        fix = "Loosen a rule, or change the ranges. Values that must match can be the branches of a choice."
        diagnostics.error(("require",), what, fix)
    elif space.has_defaults and rules.defaults is None:
        what = f"the defaults break the rule {rules.broken_by(space.defaults())}"
        diagnostics.error(("require",), what, "Change a default, or the rule.")
