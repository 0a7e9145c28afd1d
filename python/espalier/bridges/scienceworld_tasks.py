"""Which of ScienceWorld's variations each split holds."""

from __future__ import annotations

import random
from collections.abc import Sequence

from espalier.env import SPLITS

# GLIDER's (Hu et al. 2025) types, and how many train, dev and test variations it uses of each.
GLIDER = {
    name: dict(zip(SPLITS, counts))
    for names, counts in [
        ("boil melt freeze change-the-state-of-matter-of", (14, 7, 9)),
        ("chemistry-mix", (16, 8, 8)),
        ("chemistry-mix-paint-secondary-color chemistry-mix-paint-tertiary-color", (18, 9, 9)),
        ("find-animal find-living-thing find-non-living-thing find-plant", (120, 10, 10)),
        ("use-thermometer", (120, 10, 10)),
        ("test-conductivity test-conductivity-of-unknown-substances", (120, 10, 10)),
        ("grow-fruit grow-plant", (62, 10, 10)),
        ("lifespan-longest-lived lifespan-shortest-lived", (62, 10, 10)),
        ("lifespan-longest-lived-then-shortest-lived", (62, 10, 10)),
        ("identify-life-stages-1", (6, 3, 5)),
        ("identify-life-stages-2", (4, 2, 4)),
        ("power-component power-component-renewable-vs-nonrenewable-energy", (8, 3, 5)),
        ("measure-melting-point-known-substance", (0, 10, 10)),
    ]
    for name in names.split()
}


def variations(total: int, split: str) -> range:
    """The simulator's own splits, which it tells only once a task is loaded, and that is slow."""
    edges = (0, total // 4 * 2, total // 4 * 3, total)
    return range(*edges[SPLITS.index(split) :][:2])


def draw(listed: Sequence[int], count: int, seed: str) -> list[int]:
    """Without replacement. Of a generator's methods, only random() is the same in every Python."""
    chance = random.Random(seed)
    return sorted(listed, key=lambda _: chance.random())[:count]


def chosen(name: str, total: int, split: str, glider: bool, half: int) -> Sequence[int]:
    """A type's variations in a split. `half` is 1 or 2, or 0 for both."""
    listed = variations(total, split)
    if split != "train":
        return draw(listed, GLIDER[name][split], f"{name} {split}") if glider else listed
    if glider:
        listed = listed[: GLIDER[name][split]]
    middle = len(listed) // 2
    return (listed, listed[:middle], listed[middle:])[half]
