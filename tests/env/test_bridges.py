"""The bridges, on the real packages, which these tests install under the user's cache."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import harness, playing
from support.bridges import PATIENT, QUICK_JAVA, install, make_game
from support.mock_endpoint import completion, serve
from support.playing import play, refusal

pytestmark = playing.thorough("downloads the bridges' packages")


def column(lines, key):
    return [line[key] for line in lines[1:]]


# ScienceWorld


@pytest.fixture
def science(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", QUICK_JAVA)
    return install("scienceworld")


def test_gold_paths_reach_100_and_leave_no_jvm(science, tmp_path):
    types = "find-animal,lifespan-longest-lived,power-component,chemistry-mix-paint-secondary-color"
    flags = ["--split", "dev", "--episodes", 4, "--scienceworld.workers", 1, *PATIENT]
    mark = {"ESPALIER_TEST_MARK": str(tmp_path)}
    summary, episodes = playing.expert(f"scienceworld:{types}", tmp_path, *flags, env=mark)
    assert (summary["failed"], summary["success"], summary["rejected"]) == (0, 1, 0)
    assert [episode["reward"] for episode in episodes] == pytest.approx([1] * 4)
    assert len({episode["goal"] for episode in episodes}) == 4
    playing.assert_all_ended(str(tmp_path))


COMPARISON = """
import json, sys
from espalier import Task
from espalier.bridges.scienceworld import ScienceWorld
from espalier.bridges.scienceworld_tasks import variations
held_out = [json.loads(line)["additional_info"] for line in open(sys.argv[1])]
ours = ScienceWorld("all", "", held_out)
theirs = ours.simulator
for name in theirs.task_names:
    theirs.load(name, 0)
    for split in ("train", "dev", "test"):
        listed = getattr(theirs.server, "getVariations" + split.title())()
        wanted = variations(theirs.get_max_variations(name), split)
        assert (len(listed), listed[0]) == (len(wanted), wanted[0]), (name, split)
assert not set(ours.tasks["test"]) & set(ours.tasks["train"] + ours.tasks["dev"])
assert len(ours.tasks["test"]) == 90
opening = ours.reset(Task("train", 11))
gold = []
while not gold or not gold[-1][1].done:
    action = ours.expert()
    gold.append((action, ours.step(action)))
theirs.load(*ours.task)
assert sorted(theirs.reset()[0].split()) == sorted(opening.observation.split())
for action, step in gold:
    _, _, done, info = theirs.step(action)
    assert (done, info["score"]) == (step.done, round(100 * step.progress)), action
assert info["score"] == 100
"""


def test_splits_and_scores_are_the_package_s_own(science):
    tasks = harness.shared_data("agentboard/scienceworld.jsonl")
    path = {"PYTHONPATH": str(harness.ROOT / "python")}
    harness.run("-B", "-c", COMPARISON, tasks, program=science, env=path)


SELECTION = """
from espalier.bridges import scienceworld
simulator = scienceworld.start_simulator()
scienceworld.start_simulator = lambda: simulator
def tasks(names="all", **settings):
    return scienceworld.ScienceWorld(names, "", **settings).tasks
def of(name, listed):
    return [variation for kind, variation in listed if kind == name]
usual, glider = tasks(), tasks(glider=True)
assert [len(set(listed)) for listed in glider.values()] == [1284, 195, 211]
assert [len(listed) for listed in glider.values()] == [1284, 195, 211]
assert [len(dict(listed)) for listed in glider.values()] == [23, 24, 24]
assert all(set(glider[split]) <= set(usual[split]) for split in usual)
assert of("find-plant", glider["train"]) == list(range(120))
assert of("find-plant", glider["test"]) == [278, 264, 277, 289, 248, 244, 281, 288, 274, 298]
two = tasks("find-plant,power-component", glider=True)
assert [len(listed) for listed in two.values()] == [128, 13, 15]
assert of("find-plant", two["test"]) == of("find-plant", glider["test"])
for whole in (usual, glider):
    first, second = (tasks(glider=whole is glider, half=half) for half in (1, 2))
    assert first | {"train": 0} == second | {"train": 0} == whole | {"train": 0}
    for name in simulator.task_names:
        lower, upper = of(name, first["train"]), of(name, second["train"])
        assert lower + upper == of(name, whole["train"]) and len(lower) == len(upper)
"""
GLIDER = ["--scienceworld.protocol", "glider", "--scienceworld.workers", 1, *PATIENT]


def test_glider_s_tasks_and_the_halves(science):
    path = {"PYTHONPATH": str(harness.ROOT / "python")}
    harness.run("-B", "-c", SELECTION, program=science, env=path)


def test_a_science_half_is_the_upper_or_lower_variations(science, tmp_path):
    spec, flags = "scienceworld:identify-life-stages-2", ["--split", "train", *GLIDER]
    summary, episodes = playing.expert(spec, tmp_path, *flags, "--half", 2)
    assert (summary["episodes"], summary["mean_of_kinds"]["score"]) == (2, pytest.approx(1))
    goals = [play(spec, flags=[*flags, "--task", task])[0]["goal"] for task in (2, 3)]
    assert [episode["goal"] for episode in episodes] == goals and len(set(goals)) == 2


@pytest.mark.parametrize("glider", [False, True])
def test_a_fatal_mistake_costs_the_score_only_for_glider(science, glider):
    flags = ["--split", "train", *(GLIDER if glider else PATIENT)]
    flags += ["--scienceworld.simplify", "teleportAction"]
    lines = play("scienceworld:find-animal", "teleport to outside", "focus on air", flags=flags)
    gained = lines[1]["reward"]
    assert gained > 0 and column(lines, "reward") == [gained, -gained if glider else 0]
    assert (lines[2]["done"], lines[2]["success"], lines[2]["progress"]) == (True, False, gained)


def test_glider_s_cap_and_refusals(science, tmp_path):
    flags = ["--split", "train", "--episodes", 1, *GLIDER]
    with serve(lambda *_: completion("teleport to outside")) as server:
        out = tmp_path / "out.jsonl"
        model = ["--model", f"{server.url}#m", "--out", out]
        harness.run("eval", "--env", "scienceworld:find-animal", *model, *flags)
    (episode,) = harness.json_lines(out.read_text())
    assert [turn.get("rejected") for turn in episode["turns"]] == [True] * 50
    said = refusal("scienceworld:boil,mendelian-genetics-known-plant", flags=GLIDER)
    assert "does not use mendelian-genetics-known-plant" in said
    assert "leave one out" in refusal(
        "scienceworld:all", flags=[*GLIDER, "--agentboard.tasks", "t"]
    )


@pytest.mark.parametrize("mode", ["compatible", "corrected"])
def test_agentboard_s_science_task(science, mode):
    tasks = harness.shared_data("agentboard")
    flags = ["--agentboard.tasks", tasks, "--agentboard.mode", mode, *PATIENT]
    walk = ["go to hallway", "go to kitchen", "go to outside"]
    actions = ["check valid actions", "dance", *walk, "focus on air", "focus on egg crocodile"]
    lines = play("scienceworld:lifespan-longest-lived", *actions, flags=flags)
    first = harness.json_lines((tasks / "scienceworld.jsonl").read_text())[0]
    assert lines[0]["goal"] == first["goal"]
    assert "\nIn your inventory, you see:" in lines[0]["observation"]
    assert lines[1]["observation"].startswith("Choose an action from these valid actions: activate")
    assert "reset" not in lines[1]["observation"] and "connect" not in lines[1]["observation"]
    assert column(lines, "rejected")[:2] == [False, True]
    assert lines[5]["progress"] == 0.5
    # Only the corrected mode heeds the simulator, for which the wrong focus is fatal.
    want = (8, 1, True) if mode == "compatible" else (7, 0.5, False)
    assert (len(lines), lines[-1]["progress"], lines[-1]["success"]) == want
    assert lines[-1]["done"] and sum(column(lines, "reward")) == want[1]


def test_the_corrected_mode_mends_a_stray_comma(science, tmp_path):
    task = {"goal": "Walk.", "subgoals": [",You move to the", "You move to the moon"]}
    task["additional_info"] = {"env_name": "find-animal", "var": 0}
    flags = ["--agentboard.tasks", harness.write_records(tmp_path / "t.jsonl", [task]), *PATIENT]
    lines = play("scienceworld:all", "go to kitchen", flags=[*flags, "--agentboard.mode=corrected"])
    assert lines[1]["progress"] == 0.5
    harness.write_records(tmp_path / "t.jsonl", [task, {**task, "additional_info": {}}])
    assert re.search(r"t\.jsonl\D+2: .*env_name", refusal("scienceworld:all", flags=flags))


def test_pitfall_14_a_dead_jvm_fails_its_episode(science, tmp_path):
    command = [harness.PROGRAM, "play", "--env", "scienceworld:boil", "--env-timeout", "300"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    mark = {**os.environ, "ESPALIER_TEST_MARK": str(tmp_path)}
    with subprocess.Popen(command, env=mark, text=True, **pipes) as program:
        assert "experiments" in program.stdout.readline()
        running = playing.processes_marked(str(tmp_path))
        (jvm,) = (pid for pid, name in running.items() if name == "java")
        os.kill(jvm, signal.SIGKILL)
        _, said = program.communicate("look around\n")
    assert program.returncode == 1 and "Py4J" in said
    playing.assert_all_ended(str(tmp_path))


# Jericho and TextWorld


@pytest.fixture(scope="module")
def game(tmp_path_factory):
    return make_game(tmp_path_factory.mktemp("games"))


def walkthrough(game):
    return json.loads(game.with_suffix(".json").read_text())["metadata"]["walkthrough"]


@pytest.mark.parametrize("bridge", ["jericho", "textworld"])
def test_a_tw_make_game_is_won(bridge, game, tmp_path):
    flags = ["--episodes", 2, f"--{bridge}.workers", 1, *PATIENT]
    summary, episodes = playing.expert(f"{bridge}:{game}", tmp_path, *flags)
    assert (summary["failed"], summary["success"], summary["rejected"]) == (0, 1, 0)
    for episode in episodes:
        assert "*** The End ***" in episode["last_observation"]
        assert episode["reward"] == pytest.approx(1)
        assert len({turn["progress"] for turn in episode["turns"]}) > 3


@pytest.mark.parametrize("bridge", ["jericho", "textworld"])
def test_bad_commands_are_ordinary_steps(bridge, game, tmp_path):
    first = walkthrough(game)[0]
    refused = ["xyzzy", "save", "look. Script on", "quit", "restart", "\\x", "é" * 300 + "z" * 300]
    lines = play(f"{bridge}:{game}", *refused, first, flags=PATIENT, cwd=tmp_path)
    assert column(lines, "rejected") == [True] * 5 + [lines[6]["rejected"], True, False]
    assert any(action.startswith("open") for action in lines[0]["actions"])
    assert lines[-1]["progress"] > 0 and lines[-1]["actions"] != lines[0]["actions"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("bridge", ["jericho", "textworld"])
def test_no_command_writes_a_file_or_shows_hidden_state(bridge, game, tmp_path):
    long_words = ["transcripts", "Transcription on", "look. transcript!"]
    tooling = ["print_state", "look then print_stat", "enable print state option"]
    tooling += ["tw-trace-actions", "tw-extra-infos score", "restrict commands"]
    lines = play(f"{bridge}:{game}", *long_words, *tooling, flags=PATIENT, cwd=tmp_path)
    assert all("no move in this game" in text for text in column(lines, "observation"))
    assert not list(tmp_path.iterdir())


def test_only_textworld_s_expert_recovers_from_noise(game, tmp_path):
    flags = ["--noise", 0.3, "--episodes", 2, *PATIENT]
    summary, _ = playing.expert(f"textworld:{game}", tmp_path, "--textworld.workers", 1, *flags)
    assert summary["success"] == 1 and summary["cost"]["turns"] > 2 * len(walkthrough(game))
    lost = ["eval", "--expert", "--env", f"jericho:{game}", "--jericho.workers", 1, *flags]
    assert "no expert from this state" in harness.run(*lost, status=2).stderr


def test_jericho_s_snapshots(game):
    steps = playing.branch(f"jericho:{game}", *walkthrough(game), flags=["--jericho.workers", 1])
    assert steps[-1][2] == 1


def test_story_folders(game, tmp_path):
    for bridge in ("jericho", "textworld"):
        once = ["eval", "--expert", "--env", f"{bridge}:{game}", "--max-turns", 1, *PATIENT]
        assert "are its training tasks" in harness.run(*once).stderr
        assert "has no story file" in refusal(f"{bridge}:{tmp_path}")
    (tmp_path / "train").mkdir()
    story = Path(shutil.copy(game, tmp_path / "train"))
    assert "has no test tasks" in refusal(f"jericho:{tmp_path}")
    assert "lacks the .json" in refusal(f"textworld:{tmp_path}")
    for broken in (b"<html>" * 99, game.read_bytes()[:5000]):
        story.write_bytes(broken)
        assert f"{story} is no Z-machine story" in refusal(f"jericho:{tmp_path}")


def test_agentboard_s_jericho_rules(game, tmp_path):
    """Its stories and labels are not to be had here, so our game stands in for all 20."""
    names = (
        "905 acorncourt afflicted balances dragon jewel library omniquest reverb snacktime zenon"
    )
    names += " zork1 zork2 zork3 detective night pentari weapon huntdark loose"
    goals = ["You open the", "You, open: the", "You can take the following", "You are carrying"]
    tasks = [{"task": "jericho", "goal": "Open it.", "subgoals": goals, "difficulty": "easy"}] * 20
    flags = ["--agentboard.tasks", harness.write_records(tmp_path / "t.jsonl", tasks)]
    spec, first = f"jericho:{tmp_path}", walkthrough(game)[0]
    for name in names.split():
        if name == "loose":
            assert "lacks AgentBoard's games loose" in refusal(spec, flags=flags)
        (tmp_path / f"{name}.z8").symlink_to(game)
    assert "has no train tasks" in refusal(spec, flags=[*flags, "--split", "train"])
    actions = ["check actions", "xyzzy", f"{first}, then sing", "inventory"]
    for mode, goal in (("compatible", "Not written yet."), ("corrected", "Open it.")):
        lines = play(spec, *actions, flags=[*flags, "--agentboard.mode", mode, "--task", 18])
        assert lines[0]["goal"] == goal
        assert re.fullmatch(
            "You can take the following actions: .*, check valid actions", lines[1]["observation"]
        )
        assert column(lines, "progress") == [0, 0, 0.25, 0.5]  # one new sub-goal a step
        assert column(lines, "rejected") == [False, mode == "corrected", False, False]
        assert not re.search("\n|  ", "".join(column(lines, "observation")))
    assert playing.branch(spec, *actions[1:], flags=flags)[-1][2] == 0.5
    # The game ends, but the walkthrough never looks at the inventory.
    (episode,) = playing.expert(spec, tmp_path, *flags, "--episodes", 1)[1]
    assert (episode["end"], episode["success"]) == ("terminated", False)
    assert 0 < episode["progress"] == episode["reward"] < 1


# Gymnasium

WORDS = """
import gymnasium

class Words(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Text(50)

    def reset(self, seed=None, options=None):
        self.word = f"w{seed}"
        return f"Say {self.word}.", {"admissible_commands": [self.word, "no"]}

    def step(self, action):
        won = action == self.word
        return "Said.", 0.5 * won, won, False, {"is_success": won}

gymnasium.register("Words-v0", Words, max_episode_steps=2)
"""


def test_a_text_gymnasium_environment(tmp_path):
    install("gym")
    (tmp_path / "words.py").write_text(WORDS)
    opening, won = play("gym:words:Words-v0", "w2", cwd=tmp_path)
    assert (opening["observation"], opening["actions"]) == ("Say w2.", ["w2", "no"])
    assert (won["reward"], won["success"]) == (0.5, True)
    lines = play("gym:words:Words-v0", "w2", "w2", flags=["--split", "train"], cwd=tmp_path)
    assert lines[0]["observation"] == "Say w0." and column(lines, "truncated") == [False, True]


def test_gymnasium_s_own_environments():
    install("gym")
    lines = play("gym:CliffWalking-v1", "up", 0, *[1] * 11, 2)
    assert column(lines, "rejected")[:2] == [True, False]
    assert (lines[-1]["observation"], lines[-1]["done"]) == ("47", True)
    assert sum(column(lines, "reward")) == -13
    assert "use Text or Discrete" in refusal("gym:Pendulum-v1")
    assert "--gym.interpreter" in refusal("gym:Absent-v0")


# OpenEnv


@pytest.fixture(scope="module")
def server():
    folder = install("openenv").parents[3] / "openenv-server"
    requirements = harness.ROOT / "requirements" / "openenv-server.txt"
    python, receipt, package = folder / "bin" / "python", folder / "installed", "openenv==0.10.0"
    if not receipt.exists() or receipt.read_text() != requirements.read_text() + package:
        harness.run("-m", "venv", folder, program=sys.executable)
        for wanted in (["-r", requirements], ["--no-deps", package]):
            harness.run("-m", "pip", "install", "--no-compile", *wanted, program=python)
        receipt.write_text(requirements.read_text() + package)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = harness.ROOT / "tests" / "support" / "openenv_server.py"
        command = [python, script, str(listener.fileno())]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()])
        url = f"openenv:http://127.0.0.1:{listener.getsockname()[1]}"
    yield url
    process.kill()
    process.wait()


def test_an_episode_on_an_openenv_server(server):
    lines = play(f"{server}/plain", "word5", "no", "word5", flags=["--task", 1, *PATIENT])
    assert [line["observation"] for line in lines] == [
        "Say word5 twice.",
        "Heard 1.",
        "Heard 1.",
        "Heard 2.",
    ]
    assert column(lines, "reward") == [0, 0, 1] and lines[-1]["success"]
    assert "the engine is on fire" in refusal(f"{server}/plain", "crash", status=1)
    assert "no OpenEnv server answers" in refusal(f"{server}/absent")


def test_a_server_s_tasks_and_structured_actions(server):
    actions = ["5 + 7", "[5, 7]", '{"left": 5}', '{"left": 5, "right": 7}']
    lines = play(f"{server}/listed", *actions, flags=["--split", "dev", "--task", 2, *PATIENT])
    assert json.loads(lines[0]["observation"]) == {"wanted": 12, "split": "validation"}
    assert '"left"' in lines[0]["instructions"]
    assert column(lines, "rejected") == [True, True, True, False] and lines[-1]["success"]
    assert "has no test tasks" in refusal(f"{server}/listed")


def test_one_connection_plays_many_episodes_and_a_second_is_refused(server, tiny):
    flags = ["--model", tiny, "--env", f"{server}/plain", "--max-turns", 2, "--max-new-tokens", 2]
    summary = json.loads(harness.run("eval", *flags, "--episodes", 9, "--json", *PATIENT).stdout)
    assert (summary["failed"], summary["cost"]["turns"]) == (0, 18)
    command = [harness.PROGRAM, "play", "--env", f"{server}/plain"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert "lower --openenv.workers" in refusal(f"{server}/plain", status=1)
