"""Environments and reward functions for Espalier, which runs them as python:FILE.py:Name."""

from espalier.env import Copyable, Env, InputError, Opening, Step, Task, Team, TeamStep
from espalier.rewards import Record, reward

__all__ = [
    "Copyable",
    "Env",
    "InputError",
    "Opening",
    "Record",
    "Step",
    "Task",
    "Team",
    "TeamStep",
    "reward",
]
