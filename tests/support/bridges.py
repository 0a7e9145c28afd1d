"""The bridges' real packages, installed under the user's cache."""

import functools
from pathlib import Path

from support import harness

QUICK_JAVA = "-XX:+UseSerialGC -XX:-UsePerfData -XX:TieredStopAtLevel=1"
PATIENT = ["--env-timeout", 300]


@functools.cache
def install(bridge):
    return Path(harness.run("install", bridge).stdout.strip())


def make_game(folder):
    """A game with several scores on the way, and a way to lose."""
    path = folder / "tw-simple.z8"
    rules = ["--rewards", "dense", "--goal", "detailed", "--seed", 1]
    maker = install("textworld").parent / "tw-make"
    harness.run("tw-simple", *rules, "--output", path, program=maker)
    install("jericho")
    return path
