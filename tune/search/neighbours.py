"""Random draws near a place in the space."""

import random
from collections.abc import Mapping
from typing import Any

from tune.space import Axis, Space


def near(space: Space, centre: Mapping[Axis, float], spread: float, rng: random.Random) -> dict[str, Any]:
    """`spread` is a share of each range, and the chance that a choice is made anew. Other axes are free."""

    def pick(axis: Axis) -> float:
        if axis not in centre:
            return axis.at(rng.random())
        if axis.kind == "choice":
            return axis.at(rng.random()) if rng.random() < spread else centre[axis]
        # Mirrored at the ends, where clipping would pile draws up.
        shifted = abs(rng.gauss(axis.quantile(centre[axis]), spread)) % 2
        return axis.at(min(shifted, 2 - shifted))

    return space.params.draw(pick)
