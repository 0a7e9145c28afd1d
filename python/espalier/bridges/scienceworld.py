"""ScienceWorld (Wang et al. 2022). A JVM's random numbers are global, so each worker has one."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import zip_longest
from typing import Any

from espalier.bridges.common import Unscored, Walkthrough, version_of
from espalier.bridges.scienceworld_tasks import GLIDER, chosen
from espalier.env import SPLITS, Env, InputError, Opening, Step, Task

AGENTBOARD_SIMPLIFICATIONS = "selfWateringFlowerPots,openContainers,openDoors,noElectricalAction"
HELP = "check valid actions"
REFUSALS = ("No known action matches that input.", "Unknown action.")


def start_simulator() -> Any:
    if not shutil.which("java"):
        raise InputError("ScienceWorld needs Java 8 or newer; on Debian, default-jre-headless")
    # Several run at once, and a killed one should leave no file behind.
    os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:+UseSerialGC -XX:-UsePerfData")
    from scienceworld import ScienceWorldEnv

    simulator = ScienceWorldEnv()
    simulator._obj_tree_tempdir.cleanup()
    return simulator


class ScienceWorld(Env):
    """Steps go straight to the Java side, since the package's own lists every valid action."""

    def __init__(
        self,
        argument: str,
        simplify: str,
        labelled: Sequence[dict[str, Any]] | None = None,
        corrected: bool = False,
        glider: bool = False,
        half: int = 0,
    ) -> None:
        self.version = version_of("scienceworld", "scienceworld")
        self.simulator = start_simulator()
        self.server = self.simulator.server
        self.simplify, self.corrected, self.glider = simplify, corrected, glider
        self.has_labels = labelled is not None
        known = self.simulator.task_names
        usable = [name for name in known if name in GLIDER or not glider]
        names = usable if argument == "all" else list(dict.fromkeys(argument.split(",")))
        require("task", names, known)
        if unused := [name for name in names if name not in usable]:
            raise InputError(
                f"GLIDER's protocol does not use {unused[0]}; leave that out, or"
                " --scienceworld.protocol"
            )
        easier = ["easy", *self.simulator.get_possible_simplifications()]
        require("simplification", [word for word in simplify.split(",") if word], easier)
        totals = {name: self.simulator.get_max_variations(name) for name in known}
        held_out = [(info["env_name"], info["var"]) for info in labelled or []]
        for name, variation in held_out:
            if variation >= totals.get(name, 0):
                raise InputError(f"{name} has no variation {variation}; correct the task file")
        self.tasks = {}
        for split in SPLITS:  # the types take turns, so that a few episodes cover many
            by_type = [
                [(name, v) for v in chosen(name, totals[name], split, glider, half)]
                for name in names
            ]
            mixed = (task for row in zip_longest(*by_type) for task in row)
            self.tasks[split] = [task for task in mixed if task and task not in held_out]
        if self.has_labels:
            self.tasks["test"] = held_out
        self.fingerprint = f"{self.version} {held_out}"

    def count(self, split: str) -> int:
        return len(self.tasks[split])

    def load(self, gold: bool) -> str:
        simplify = AGENTBOARD_SIMPLIFICATIONS if self.agentboard else self.simplify
        self.server.load(*self.task, simplify, gold)
        if gold:
            self.walkthrough = Walkthrough(list(self.server.getGoldActionSequence()), "wait1")
        return str(self.server.step("look around"))

    def reset(self, task: Task) -> Opening:
        self.task = self.tasks[task.split][task.index]
        self.agentboard = self.has_labels and task.split == "test"
        self.walkthrough, self.best, self.earned = Walkthrough([]), 0, 0
        view = self.load(gold=False)
        rules = (
            "You do science experiments in a house. Give one command a turn, of these forms: "
            f"{', '.join(self.templates())}. Focus only on what the task names."
        )
        if self.agentboard:
            return Opening(f"{view}\n{self.simulator.inventory()}", instructions=rules)
        return Opening(view, self.simulator.get_task_description(), rules, self.task[0])

    def templates(self) -> list[str]:
        return [form for form in self.simulator.get_possible_actions() if "reset" not in form]

    def step(self, action: str) -> Step:
        action = action.strip()
        if self.agentboard and action == HELP:
            forms = ", ".join([*self.templates(), HELP])
            return Unscored(f"Choose an action from these valid actions: {forms}")
        self.walkthrough.follow(action)
        observation = self.server.step(action)
        valid = not observation.startswith(REFUSALS)
        if self.agentboard and not self.corrected:
            # AgentBoard looks for the action among those that are valid after it.
            return Step(observation, valid=action in self.actions())
        score = round(100 * self.server.getScore())
        # Rewards sum to the best score, or for GLIDER to the last one, of which a failure's is 0.
        self.best = max(score, self.best)
        earned = max(score, 0) if self.glider else self.best
        reward, self.earned = (earned - self.earned) / 100, earned
        if score < 0:  # the task can no longer be done
            return Unscored(observation, reward, done=True, success=False)
        done = score == 100 or self.server.getCompleted()
        return Step(observation, reward, done, score == 100, self.best / 100, valid=valid)

    def actions(self) -> list[str]:
        listed = self.simulator.get_valid_action_object_combinations_with_templates()
        return sorted({entry["action"] for entry in listed})

    def expert(self) -> str | None:
        # The simulator finds a gold path by playing, so that waits until an expert is wanted.
        if not self.walkthrough.commands and not self.walkthrough.taken:
            self.load(gold=True)
        return self.walkthrough.next()

    def close(self) -> None:
        self.simulator.close()


def require(what: str, given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            hints = get_close_matches(name, known, n=6, cutoff=0)
            raise InputError(f"ScienceWorld has no {what} {name!r}; try {', '.join(hints)}")


open_env = ScienceWorld
