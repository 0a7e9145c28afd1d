"""The locks environment keeps two rules hidden, and they can be worked out by playing."""

import json
import re

from support import harness, playing
from support.playing import play, refusal

REMEDIES = ["oil", "wipe", "blow", "warm", "knock", "push"]
SYMPTOMS = ["stiff", "sticky", "dusty", "damp", "frozen", "stuck"]


def marks(observation):
    return re.search(r"Door: (\w+) (\w+) (\w+)\.", observation).groups()


def rules(episode):
    remedy, key = episode["turns"][:2]
    return remedy["action"], marks(key["observation"]).index(key["action"].split()[1])


def test_the_rules_vary_between_tasks_and_no_opening_tells_them(tmp_path):
    summary, episodes = playing.expert("locks:1", tmp_path, "--split", "train", "--episodes", 900)
    assert (summary["success"], summary["cost"]["turns"]) == (1, 1800)
    assert len({rules(episode) for episode in episodes}) == 18
    openings = {(e["system"], e["goal"], e["turns"][0]["observation"]) for e in episodes}
    assert len(openings) <= 6**3


def test_no_two_splits_share_a_task(tmp_path):
    seen = []
    for split in ("train", "dev", "test"):
        _, episodes = playing.expert("locks:1", tmp_path, "--split", split, "--episodes", 600)
        seen.append({(rules(e), e["turns"][0]["observation"]) for e in episodes})
    assert len(set.union(*seen)) == sum(map(len, seen)) > 900


def test_a_symptom_leaves_two_remedies_and_the_right_one_lasts_one_turn(tmp_path):
    for task, episode in enumerate(playing.expert("locks:2", tmp_path, "--episodes", 12)[1]):
        remedy, key, again, last = (turn["action"] for turn in episode["turns"])
        wrong = f"use {marks(episode['turns'][0]['observation'])[rules(episode)[1] - 1]} key"
        actions = [key, remedy, wrong, key, "sing", remedy, key, again, last]
        _, *steps = play("locks:2", *actions, flags=["--task", task])
        said = [step["observation"].split(" Door:")[0] for step in steps]
        symptom = SYMPTOMS.index(re.fullmatch(r"It fits, but is (\w+)\.", said[0])[1])
        assert remedy == again and remedy in (REMEDIES[symptom], REMEDIES[symptom - 1])
        assert said[1:7] == ["Done.", "No fit.", said[0], "Unknown command.", "Done.", "It opens."]
        assert [step["progress"] for step in steps] == [0] * 6 + [0.5, 0.5, 1]
        assert [step["rejected"] for step in steps] == [action == "sing" for action in actions]
        assert steps[-1]["success"] and sum(step["reward"] for step in steps) == 1


def test_snapshots_the_turn_cap_and_bad_sizes():
    assert playing.branch("locks:2", *REMEDIES[:3], "use red key")
    done = harness.run("eval", "--expert", "--env", "locks:4", "--episodes", 1, "--json")
    assert json.loads(done.stdout)["settings"]["turn_cap"] == 30
    for size in ("0", "33", "two"):
        assert "from 1 to 32" in refusal(f"locks:{size}")
