"""What a Game of 24 world model knows, measured with a second implementation of its networks."""

import csv
import itertools
import random
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

Hand = tuple[Fraction, ...]
PAIRS = list(itertools.combinations(range(4), 2))
WORD = (1 << 64) - 1


def puzzles(table: Path, split: str) -> list[Hand]:
    def split_of(rank: int) -> str:
        return "dev" if 800 < rank <= 900 else "test" if 900 < rank <= 1000 else "train"

    with table.open() as file:
        rows = [row for row in csv.DictReader(file) if split_of(int(row["Rank"])) == split]
    return [tuple(sorted(map(Fraction, row["Puzzles"].split()))) for row in rows]


@cache
def successors(hand: Hand) -> dict[Hand, int]:
    """Each with the first slot that leads to it."""
    found: dict[Hand, int] = {}
    for pair, (i, j) in enumerate(PAIRS):
        if j >= len(hand):
            continue
        a, b, rest = hand[i], hand[j], [n for k, n in enumerate(hand) if k not in (i, j)]
        results = [a + b, a * b, a - b, b - a, a / b if b else None, b / a if a else None]
        for sign, result in enumerate(results):
            if result is not None:
                found.setdefault(tuple(sorted([*rest, result])), 6 * pair + sign)
    return found


@cache
def solvable(hand: Hand) -> bool:
    return hand == (Fraction(24),) or any(map(solvable, successors(hand)))


def mix(state: int, value: int) -> int:
    state = ((state ^ value & WORD) * 0x9E3779B97F4A7C15 + 1) & WORD
    state = ((state ^ state >> 32) * 0xBF58476D1CE4E5B9) & WORD
    return state ^ state >> 29


def normalised(x: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


class Networks:
    def __init__(self, folder: Path) -> None:
        self.weights = load_file(folder / "world_model.safetensors")

    def mlp(self, name: str, x: Any) -> Any:
        x = x @ self.weights[f"{name}.0.weight"].T + self.weights[f"{name}.0.bias"]
        x = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        return x @ self.weights[f"{name}.2.weight"].T + self.weights[f"{name}.2.bias"]

    def represent(self, hands: list[Hand]) -> Any:
        table = self.weights["features.weight"]
        rows = [
            [(mix(mix(0, n.numerator), n.denominator) >> 33) % len(table) for n in hand]
            for hand in hands
        ]
        return normalised(self.mlp("representation", table[rows].sum(1)))

    def step(self, states: Any, slots: list[int]) -> Any:
        change = self.mlp("dynamics", np.hstack([states, self.weights["actions.weight"][slots]]))
        return normalised(states + change[:, :-2])

    def predict(self, states: Any) -> tuple[Any, Any]:
        """The values, and each slot's policy logit."""
        outputs, actions = self.mlp("prediction", states), self.weights["actions.weight"]
        return outputs[:, -1], outputs[:, : actions.shape[1]] @ actions.T / 8


def dynamics_accuracy(networks: Networks, hands: list[Hand], moves: int) -> tuple[float, float]:
    """How often the state after random moves is picked among 64: by the dynamics, and by the state
    before them."""
    rng, hits = random.Random(0), []
    for _ in range(20):
        games: dict[Hand, tuple[Hand, list[int]]] = {}
        while len(games) < 64:
            start = hand = rng.choice(hands)
            slots = []
            for _ in range(moves):
                hand, slot = rng.choice(list(successors(hand).items()))
                slots.append(slot)
            games[hand] = start, slots
        still = moved = networks.represent([start for start, _ in games.values()])
        for move in range(moves):
            moved = networks.step(moved, [slots[move] for _, slots in games.values()])
        real = networks.represent(list(games))
        hits.append([np.mean((x @ real.T).argmax(1) == np.arange(64)) for x in (moved, still)])
    by_dynamics, unmoved = np.mean(hits, 0)
    return float(by_dynamics), float(unmoved)


def value_quality(networks: Networks, hands: list[Hand]) -> tuple[float, float, float]:
    """Of telling solvable hands: accuracy, that of always saying no, and the area under the ROC
    curve."""
    values, _ = networks.predict(networks.represent(hands))
    truth = np.array([solvable(hand) for hand in hands])
    area = np.mean(values[truth][:, None] > values[~truth][None, :])
    return float(np.mean((values > 0.5) == truth)), float(np.mean(~truth)), float(area)
