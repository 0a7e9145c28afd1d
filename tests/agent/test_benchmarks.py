"""TTExplore's five strategies on the five benchmarks, with a real model as actor and thinker."""

import json

import pytest
from support import harness, playing
from support.bridges import PATIENT, QUICK_JAVA, install, make_game
from support.roles import FIVE

pytestmark = playing.thorough("downloads a model and the bridges' packages")


def environment(name, folder):
    if name == "jericho":
        return [f"jericho:{make_game(folder)}", "--jericho.workers", 2]
    if name == "alfworld":
        return [f"alfworld:{harness.shared_data(name)}"]
    tasks = ["--agentboard.tasks", harness.shared_data("agentboard")]
    if name == "scienceworld":
        install(name)
        return ["scienceworld:all", "--scienceworld.workers", 2, *tasks]
    if name == "babyai":
        return [f"babyai:{harness.shared_data('babyai/layouts.jsonl')}", *tasks]
    return [f"pddl:{harness.shared_data(name)}", *tasks]


@pytest.mark.parametrize("name", ["alfworld", "babyai", "pddl", "scienceworld", "jericho"])
def test_five_strategies_with_a_real_model(name, smollm2, tmp_path):
    flags = ["--env", *environment(name, tmp_path), *PATIENT, "--strategy", ",".join(FIVE)]
    flags += ["--model", smollm2, "--max-new-tokens", 48]
    flags += ["--thinker.model", smollm2, "--thinker.max-new-tokens", 48]
    flags += ["--episodes", 1, "--max-turns", 8, "--attempts", 2, "--out", tmp_path / "out"]
    done = harness.run("eval", *flags, "--json", env={"JAVA_TOOL_OPTIONS": QUICK_JAVA})
    rows = json.loads(done.stdout)["strategies"]
    assert [(r["strategy"], r["episodes"], r["failed"]) for r in rows] == [(s, 1, 0) for s in FIVE]
    episodes = harness.json_lines((tmp_path / "out").read_text())
    assert len(episodes) == 5
    for best in episodes:
        attempts = [best, *best.get("other_attempts", [])]
        retries = best["strategy"] not in FIVE[:2] and not best["success"]
        assert len(attempts) == 2 or not retries
        for attempt in attempts:
            turns, thoughts = attempt["turns"], attempt.get("thoughts", [])
            assert len(turns) == 8 or attempt["end"] == "terminated"
            assert all(0 < len(turn["ids"]) <= 48 for turn in turns)
            assert len(thoughts) == ("ttexplore" in best["strategy"]) * ((len(turns) - 1) // 6)
            assert all(0 < thought["tokens_sampled"] <= 48 for thought in thoughts)
