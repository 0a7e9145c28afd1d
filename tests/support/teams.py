"""Small teams, their tasks, and a scripted comparator."""

import functools
import json
import re

from support import harness
from support.mock_endpoint import completion

HUNT = ["--env", "hunt:2", "--system", "", "--max-new-tokens", 4]
PAIRS = [
    {"prompts": [f"go to the {way}", "drop"], "chosen": ["turn left", way], "rejected": ["a", "go"]}
    for way in ("ball", "key", "red ball", "grey key", "left")
]
LENGTHS = '''
import espalier

class Lengths(espalier.Team):
    """Almost every joint answer has a reward of its own."""

    def reset(self, task):
        self.turns = 2
        return [f"go to the ball {task.index % 7}", "turn left"]

    def step(self, replies):
        self.turns -= 1
        reward = sum(replies[0].encode()) % 11 / 10 + sum(replies[1].encode()) % 7 / 100
        return espalier.TeamStep(reward, ["drop", f"key {len(replies[0])}"] if self.turns else None)

    def expert(self):
        return ["go", "drop"]
'''


def lengths(folder):
    """A task of two turns, in Python."""
    (folder / "lengths.py").write_text(LENGTHS)
    env = ["--env", f"python:{folder}/lengths.py:Lengths", "--python.workers", 1]
    return [*env, "--max-new-tokens", 3]


@functools.cache
def hunter(tiny):
    """A model whose replies are mostly valid, and aimless."""
    new, shown, run = (tiny.parent / name for name in ("cub", "aimless.jsonl", "hunter"))
    shape = ["--dim", 32, "--layers", 2, "--heads", 2, "--max-context", 512]
    harness.run("init", *HUNT[:4], *shape, "--out", new)
    harness.run("collect", *HUNT, "--expert", "--noise", 1, "--episodes", 400, "--out", shown)
    flags = ["--method", "sft", "--lora-rank", 0, "--lr", 0.01, "--epochs", 2, "--system", ""]
    harness.run("train", *flags, "--model", new, "--data", shown, "--out", run)
    return run / "model"


def asked(request):
    return request["messages"][-1]["content"]


def stag_hunter(request, _):
    """Goes for the stag, in any mode. Alone, it cannot know which tool is its own."""
    text = asked(request)
    place = re.search(r"stag (\w+)", text)[1]
    if text.startswith("You coordinate"):
        return completion(f"Well: <agent_0>{place} net</agent_0><agent_1>{place} spear</agent_1>")
    role = re.search(r"(?:reply of|You are) agent (\d)\.", text)
    return completion(f"{place} {'spear' if role and role[1] == '1' else 'net'}")


def shard(run, number=0):
    return harness.json_lines((run / "pairs" / f"round-{number:04}.jsonl").read_text())


def replies(episode, turn=0):
    return [side["reply"] for side in episode["turns"][turn]["roles"]]


def roster(folder):
    return json.loads((folder / "team.json").read_text())["roles"]
