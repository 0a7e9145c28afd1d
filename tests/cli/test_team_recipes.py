"""The teams' recipes, and the table of comparators that is made from them."""

import subprocess
import sys

import pytest
from support import harness

SMALL = {"aimless.episodes": 1000, "before.episodes": 50, "after.episodes": 50, "split": "dev"}
SHORT = SMALL | {"shown.episodes": 3000, "team.num_iterations": 2, "team.preference_tasks": 32}
SHORT["team.preference_replay_sample_size"] = 64


def test_magrpo_adds_thirty_points(tmp_path):
    summary = harness.run_recipe("team-magrpo.yaml", tmp_path, {"split": "dev"})
    assert summary["after"]["progress"] > summary["before"]["progress"] + 0.3


@pytest.mark.parametrize("method", ["madpo", "marlhf"])
def test_the_coordinator_gives_pairs_to_learn_from(method, tmp_path):
    summary = harness.run_recipe(f"team-{method}.yaml", tmp_path, SHORT)
    assert summary["team"]["last"]["grad_norm"] > 0
    assert summary["after"]["episodes"] == 50
    assert (tmp_path / "team" / "pairs" / "round-0001.jsonl").read_text()


def test_the_scripted_comparators_are_as_good_as_their_names(tmp_path):
    script = [sys.executable, harness.ROOT / "bench" / "comparators.py", "madpo", "--lambdas"]
    command = [*script, "--program", harness.PROGRAM, "--out", tmp_path]
    command += harness.set_flags(SHORT | {"shown.episodes": 8})
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[1:]]
    own = {(skill, mode): float(reward.rstrip("%")) for skill, mode, _, reward, _ in rows}
    assert len(own) == 8
    for mode in "centralized", "pipeline", "discussion":
        assert own["competent", mode] > 60 > 40 > own["weak", mode]
    assert own["competent", "decentralized"] < own["competent", "centralized"]
