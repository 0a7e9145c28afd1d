"""Games made by TextWorld (Côté et al. 2018)."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from espalier.bridges import common
from espalier.env import Env, InputError, Opening, Step, Task

RULES = "You play a text adventure. Give one short command a turn, such as go north or take key."


def without_prompt(text: str) -> str:
    """Leaves out the prompt and the status line that follow each reply."""
    return re.sub(r"\n>[^\n]*\s*\Z", "", text).strip()


class TextWorld(Env):
    def __init__(self, argument: str) -> None:
        self.version = common.version_of("textworld", "textworld")
        self.stories = common.find_stories(argument)
        for story in (story for split in self.stories.values() for story in split):
            if story.suffix != ".z8" or not story.with_suffix(".json").is_file():
                raise InputError(f"{story} lacks the .json from tw-make; add it, or use jericho:")
        self.unsplit = self.stories["train"] == self.stories["test"]
        self.fingerprint = common.fingerprint_stories(self.stories.values())
        self.game: Any = None
        self.loaded: Path | None = None

    def count(self, split: str) -> int:
        return len(self.stories[split])

    def reset(self, task: Task) -> Opening:
        import jericho
        import textworld

        self.recognized = jericho.util.recognized
        story = self.stories[task.split][task.index]
        if story != self.loaded:
            wanted = textworld.EnvInfos(admissible_commands=True, policy_commands=True)
            self.game, self.loaded = textworld.start(str(story), request_infos=wanted), story
        self.game.seed(task.seed + 1)
        self.state, self.score = self.game.reset(), 0
        self.walkthrough = common.Walkthrough(self.state.get("extra.walkthrough") or [])
        goal, text = self.state["objective"], self.state["feedback"]
        # The banner and the goal come before the first room's heading.
        return Opening(without_prompt(text[max(0, text.find("\n-= ")) :]), goal or None, RULES)

    def step(self, action: str) -> Step:
        command = common.typed(action)
        if command is None:
            return Step(common.REFUSAL, valid=False)
        listed = command.lower() in self.actions()
        self.walkthrough.follow(command)
        self.state, score, done = self.game.step(command)
        text, won = without_prompt(self.state["feedback"]), self.state["won"]
        score = max(self.score, score or 0)
        scale = max(1, score, self.state["max_score"])
        reward, self.score = (score - self.score) / scale, score
        progress = 1 if won else score / scale
        return Step(text, reward, done, won, progress, valid=listed or self.recognized(text))

    def actions(self) -> list[str]:
        return list(self.state["admissible_commands"])

    def expert(self) -> str | None:
        # Some challenges, such as cooking, have a walkthrough but no plan from other states.
        plan = self.state["policy_commands"]
        return str(plan[0]) if plan else self.walkthrough.next()


open_env = TextWorld
