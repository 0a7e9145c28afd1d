"""What an environment is."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

SPLITS = ("train", "dev", "test")


class InputError(Exception):
    """A mistake in what the user gave. It is shown without a traceback, so name the remedy."""


@dataclass(frozen=True)
class Task:
    split: str  # "train", "dev" or "test"
    index: int  # with the split, decides the task
    seed: int = 0  # for chance during the episode; the episodes of a group share it

    def random(self) -> random.Random:
        """A generator that depends on the split and the index alone, to make the task with."""
        return random.Random(f"{self.split} {self.index}")


@dataclass
class Opening:
    observation: str
    goal: str | None = None  # always stays in the agent's context
    instructions: str | None = None  # the rules, for the system message
    difficulty: str | None = None  # a word or two by which results are broken down


@dataclass
class Step:
    observation: str = ""
    reward: float = 0.0
    done: bool = False
    success: bool | None = None  # by default: done, not truncated, and the rewards sum above 0
    progress: float | None = None  # from 0 to 1; by default 1 on success, or its last value
    truncated: bool = False
    valid: bool = True


@dataclass
class TeamStep:
    reward: float = 0.0  # one for the whole team
    prompts: Sequence[str] | None = None  # each role's next, which stands alone; None ends it
    success: bool | None = None  # by default: it has ended, and the rewards sum above 0
    progress: float | None = None  # the reward as a share of its range; by default as for a Step


class Tasks:
    """What an Env and a Team share. One instance plays many episodes, one at a time."""

    version: str | None = None  # of the rules, recorded with results
    fingerprint: str | None = None  # changes when the tasks do, so a run cannot resume on others
    unsplit = False  # the test tasks are the training tasks, so an evaluation warns

    def count(self, split: str) -> int | None:
        """The number of tasks in a split, or None if there is no end to them."""
        return None

    def snapshot(self) -> Any:
        """The episode as it stands, in a form that pickle takes."""
        raise NotImplementedError

    def restore(self, state: Any) -> None:
        """Continues from a snapshot, which may come from another instance and another task."""
        raise NotImplementedError(f"{type(self).__name__} needs a method restore(self, state)")

    def close(self) -> None:
        """Called when Espalier has finished, with a second to spare."""


class Env(Tasks):
    """An environment for one player. Only reset and step must be overridden."""

    def reset(self, task: Task) -> str | Opening:
        """Starts an episode. It may be called in the middle of another."""
        raise NotImplementedError(f"{type(self).__name__} needs a method reset(self, task)")

    def step(self, action: str) -> Step:
        """A bad move is an ordinary step. An exception fails the episode, which gets no reward."""
        raise NotImplementedError(f"{type(self).__name__} needs a method step(self, action)")

    def actions(self) -> Sequence[str] | None:
        """The actions that would be accepted now, or None if they cannot be listed."""
        return None

    def expert(self) -> str | None:
        """A good next action, or None if none is known from here."""
        return None


class Team(Tasks):
    """A task for several roles, who reply at once. Only reset and step must be overridden."""

    roles = 2

    def reset(self, task: Task) -> Sequence[str]:
        """Starts an episode, and gives each role's prompt."""
        raise NotImplementedError(f"{type(self).__name__} needs a method reset(self, task)")

    def step(self, replies: list[str]) -> TeamStep:
        raise NotImplementedError(f"{type(self).__name__} needs a method step(self, replies)")

    def expert(self) -> Sequence[str] | None:
        """A good reply for each role, or None if none is known from here."""
        return None


class Copyable(Env):
    """An environment whose whole state is in its attributes, and so has snapshots."""

    def snapshot(self) -> Any:
        return vars(self)

    def restore(self, state: Any) -> None:
        self.__dict__ = state
