"""What the bridges share."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from espalier.env import SPLITS, InputError, Step, Task


def version_of(package: str, bridge: str) -> str:
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        raise InputError(
            f"this Python lacks {package}; install it there, or leave out --{bridge}.interpreter"
            f" and run: espalier install {bridge}"
        ) from None


def seed_of(task: Task) -> int:
    """For environments in which a seed is all that decides the task. Splits share none."""
    return task.index % 2**29 * len(SPLITS) + SPLITS.index(task.split)


@dataclass
class Unscored(Step):
    """A step whose observation meets none of AgentBoard's sub-goals, whatever it says."""

    scored: bool = False


@dataclass
class Walkthrough:
    """An expert who knows one way to win, and is lost once the player leaves it."""

    commands: Sequence[str]
    idle: str = "look"  # what it does if the commands run out before the end
    taken: int = 0
    lost: bool = False

    def next(self) -> str | None:
        if self.lost or not self.commands:
            return None
        return self.commands[self.taken] if self.taken < len(self.commands) else self.idle

    def follow(self, command: str) -> None:
        self.lost |= command != self.next()
        self.taken += 1


def is_story(path: Path) -> bool:
    return path.suffix.lower() in (".z3", ".z4", ".z5", ".z6", ".z7", ".z8") and path.is_file()


def find_stories(argument: str) -> dict[str, list[Path]]:
    """Each split's story files. Without folders named after splits, each split has them all."""
    root = Path(argument)
    if not root.exists():
        raise InputError(f"there is no {argument}; name a story file, or a folder of them")
    divided = any((root / split).is_dir() for split in SPLITS)

    def under(path: Path) -> list[Path]:
        return sorted(filter(is_story, path.rglob("*") if path.is_dir() else [path]))

    stories = {split: under(root / split if divided else root) for split in SPLITS}
    if not any(stories.values()):
        raise InputError(f"{argument} has no story file; those end in .z3 to .z8")
    return stories


def fingerprint_stories(splits: Iterable[Sequence[Path]]) -> str:
    """Also refuses a file that is no story, on which the interpreter would exit or hang."""
    digest = hashlib.sha256()
    for stories in splits:
        digest.update(len(stories).to_bytes(8, "little"))
        for story in stories:
            code = story.read_bytes()
            version = code[0] if len(code) >= 64 else 0
            unit = 2 if version <= 3 else 4 if version <= 5 else 8
            if not 1 <= version <= 8 or int.from_bytes(code[26:28], "big") * unit > len(code):
                raise InputError(f"{story} is no Z-machine story, or is cut short; replace it")
            digest.update(code)
    return digest.hexdigest()


CLAUSE = r"(?:^|[.,]|\bthen\b)\s*"
# These would use the user's files, exit, or go back to a state that no snapshot holds. A story may
# read only six letters of a word.
OUT_OF_GAME = re.compile(
    rf"{CLAUSE}(save|undo|quit|q|(restor|restar|script|transc|recordin|replay)[^\s.,]*)"
    r"(\s+(on|off|game))?\s*($|[.,]|\bthen\b)",
    re.IGNORECASE,
)
# TextWorld builds these into its games. They show hidden state, or change the text that it parses.
TOOLING = re.compile(
    rf"{CLAUSE}(tw-|print_st|(en|dis)able\s+print\b|restrict\s+comm)", re.IGNORECASE
)
REFUSAL = "That is no move in this game. It cannot be saved, undone or left."


def typed(action: str) -> str | None:
    """What the interpreter can take of an action, or None if it is no move in the game.

    A backslash starts one of the interpreter's own commands, and its buffer has 198 bytes.
    """
    command = "".join(c if " " <= c <= "~" and c != "\\" else " " for c in action).strip()[:198]
    return None if OUT_OF_GAME.search(command) or TOOLING.search(command) else command
