"""Interactive fiction through Jericho (Hausknecht et al. 2020)."""

from __future__ import annotations

import importlib.util
import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from espalier.bridges import common
from espalier.env import Env, InputError, Opening, Step, Task

# The lines of AgentBoard's task file are about these games, in this order.
AGENTBOARD_GAMES = (  # noqa: SIM905
    "905 acorncourt afflicted balances dragon jewel library omniquest reverb snacktime zenon"
    " zork1 zork2 zork3 detective night pentari weapon huntdark loose"
).split()
HELP = "check valid actions"
RULES = "You play a text adventure. Give one short command a turn, such as north or take lamp."
# Jericho has the verbs of each classic, but not these, which TextWorld's games share.
TEXTWORLD_GRAMMAR = (
    "take OBJ;drop OBJ;open OBJ;close OBJ;eat OBJ;put OBJ on OBJ;insert OBJ into OBJ;"
    "lock OBJ with OBJ;unlock OBJ with OBJ"
)


@dataclass
class Game:
    """All of an episode but the interpreter's memory."""

    story: Path
    seed: int
    agentboard: bool
    walkthrough: common.Walkthrough
    first_score: int = 0
    score: int = 0
    progress: float = 0


def textworld_notes(story: Path) -> dict[str, Any]:
    """What tw-make wrote beside one of its games; Jericho itself has notes only on classics."""
    path = story.with_suffix(".json")
    if not story.name.startswith("tw-") or not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes())["metadata"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not as tw-make wrote it; make the game again") from None


def possible_nouns(text: str) -> set[tuple[str, str]]:
    words = set(re.findall("[a-z]+", text.lower())) - {"it", "them", "him", "her", "other"}
    return {(word, "NOUN") for word in words}


def tidy(text: str) -> str:
    """Text as AgentBoard shows it."""
    return re.sub(r"\[Your score .*?\]", "", re.sub("[ \n]+", " ", text))


class Jericho(Env):
    def __init__(
        self, argument: str, labelled: Sequence[Any] | None = None, corrected: bool = False
    ) -> None:
        self.version = common.version_of("jericho", "jericho")
        self.stories = common.find_stories(argument)
        self.labelled, self.corrected = labelled, corrected
        if labelled:
            self.hold_out(argument, len(labelled))
        self.unsplit = self.stories["train"] == self.stories["test"]
        self.fingerprint = common.fingerprint_stories(self.stories.values())
        import jericho

        self.jericho = jericho
        self.frotz: Any = None
        self.loaded: Path | None = None
        warnings.simplefilter("ignore", jericho.UnsupportedGameWarning)
        if importlib.util.find_spec("en_core_web_sm"):
            self.version += " with spaCy's nouns"
        else:  # Jericho would download that. It tries each candidate noun, so any word will do.
            jericho.util.extract_objs = possible_nouns

    def hold_out(self, folder: str, count: int) -> None:
        if count > len(AGENTBOARD_GAMES):
            raise InputError(f"AgentBoard has {len(AGENTBOARD_GAMES)} Jericho tasks, not {count}")
        names = AGENTBOARD_GAMES[:count]
        found = {story.stem: story for split in self.stories.values() for story in split}
        if missing := [name for name in names if name not in found]:
            raise InputError(f"{folder} lacks AgentBoard's games {', '.join(missing)}; add them")
        for stories in self.stories.values():
            stories[:] = [story for story in stories if story.stem not in names]
        self.stories["test"] = [found[name] for name in names]

    def count(self, split: str) -> int:
        return len(self.stories[split])

    def start(self, story: Path, seed: int) -> str:
        if story != self.loaded:
            self.frotz, self.loaded = self.jericho.FrotzEnv(str(story)), story
            if story.name.startswith("tw-"):
                grammar = {"name": "tw", "grammar": TEXTWORLD_GRAMMAR, "max_word_length": 9}
                self.frotz.act_gen = self.jericho.TemplateActionGenerator(grammar)
        # A classic's walkthrough holds only for its own seed, which 0 stands for.
        self.frotz.seed(0 if self.frotz.bindings else seed + 1)
        return str(self.frotz.reset()[0])

    def reset(self, task: Task) -> Opening:
        named = self.stories[task.split][task.index]
        story = named.resolve()
        text = self.start(story, task.seed)
        commands = self.frotz.get_walkthrough() or textworld_notes(story).get("walkthrough", [])
        walkthrough = common.Walkthrough([command.strip() for command in commands])
        agentboard = bool(self.labelled) and task.split == "test"
        score = self.frotz.get_score()
        self.game = Game(story, task.seed, agentboard, walkthrough, score, score)
        if not self.labelled or not agentboard:
            return Opening(text.strip(), instructions=RULES)
        info = self.labelled[task.index]
        opening = info.get("init_obs") if isinstance(info, dict) else None
        goal = "Not written yet." if named.stem == "huntdark" and not self.corrected else None
        return Opening(opening or tidy(text), goal, RULES)

    def step(self, action: str) -> Step:
        game, frotz = self.game, self.frotz
        command = action.strip()
        if game.agentboard:
            command = " ".join(re.split("[,.]", action)[0].split(" ")[:20])
            if "check" in command.lower() and "action" in command.lower():
                listed = ", ".join([*(self.actions() or []), HELP])
                return common.Unscored(f"You can take the following actions: {listed}")
        keys = common.typed(command)
        if keys is None:
            return common.Unscored(common.REFUSAL, valid=False)
        game.walkthrough.follow(action.strip())
        text, _, done, info = frotz.step(keys)
        if frotz._emulator_halted():
            raise RuntimeError(f"the interpreter halted on {keys!r} in {game.story.name}")
        valid = self.jericho.util.recognized(text)
        if game.agentboard:
            valid = valid if self.corrected else "[!" not in text
            return Step(tidy(text), done=done, success=False, valid=valid)
        won = frotz.victory()
        scale = max(1, frotz.get_max_score() - game.first_score)
        reward, game.score = (info["score"] - game.score) / scale, info["score"]
        game.progress = max(game.progress, min(1, (game.score - game.first_score) / scale), won)
        return Step(text.strip(), reward, done, won, float(game.progress), valid=valid)

    def actions(self) -> list[str] | None:
        if not self.frotz.act_gen:
            return None
        return sorted(self.frotz.get_valid_actions(use_parallel=False))

    def expert(self) -> str | None:
        return self.game.walkthrough.next()

    def snapshot(self) -> Any:
        return self.game, self.frotz.get_state()

    def restore(self, state: Any) -> None:
        self.game, memory = state
        self.start(self.game.story, self.game.seed)
        self.frotz.set_state(memory)


open_env = Jericho
