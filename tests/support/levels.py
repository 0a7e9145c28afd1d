"""Episodes with sub-tasks, for the tests of GLIDER."""

import functools

from support import harness

SHORT = ["--planner.instruction", "Plan.", "--executor.instruction", "Act."]


def episode(*legs, end="terminated", goal="go to the red ball", **more):
    """Each leg is a sub-task and then its turns, as (command, reward)."""
    turns, subtasks = [], []
    for text, *steps in legs:
        subtasks.append({"turn": len(turns), "text": text, "finished": True})
        for command, reward in steps:
            seen = f"you see ball {len(turns)} ahead."
            turns.append({"observation": seen, "reply": command, "reward": reward})
    last = {"last_observation": "wall 1 ahead.", "end": end, "goal": goal}
    return {"turns": turns, "subtasks": subtasks} | last | more


EPISODES = [
    episode(("turn", ("turn left", 0), ("turn right", 0.25)), ("go", ("go to red ball", 0.75))),
    episode(("drop the key", ("drop", 0)), ("turn", ("turn left", 0.5)), end="turn_limit"),
    episode(("go", ("move forward", 0), ("move forward", 0), ("go to grey key", -0.5))),
]


def data(folder, records=EPISODES, name="episodes.jsonl"):
    return harness.write_records(folder / name, records)


@functools.cache
def appraised(tiny):
    """A run with heads, whose executor mostly gives a command and a verdict."""
    folder = tiny.parent
    flags = ["--data", data(folder), *SHORT, "--lora-rank", 0, "--batch-size", 2]
    cloning = ["--model", tiny, "--lr", 0.01, "--steps", 60, "--out", folder / "cloned"]
    harness.run("train", "--method", "glider-bc", *flags, *cloning)
    offline = ["--model", folder / "cloned", "--steps", 3, "--critic.lr", 0.01]
    harness.run("train", "--method", "glider", *flags, *offline, "--out", folder / "appraised")
    return folder / "appraised"
