"""A run's logs give each token that the learner sampled, with its log-probability."""

import shlex
import sys

import pytest
from support import harness, methods


def first_step(flags, tmp_path, *more):
    harness.run(*flags, *more, "--steps", 1, "--threads", 1, "--out", tmp_path / "run")
    return harness.json_lines((tmp_path / "run" / "episodes.jsonl").read_text())


def parts(episodes, key):
    return [part for episode in episodes for part in episode.get(key, [])]


def assert_spelled(parts, key="reply"):
    assert parts
    for part in parts:
        assert "".join(part["tokens"]).startswith(part[key])
        assert len(part["tokens"]) == len(part["logprobs"]) == len(part.get("ids", part["tokens"]))


def assert_all_counted(parts, tmp_path):
    """The step's entropy is the mean over the same tokens."""
    logprobs = [logprob for part in parts for logprob in part["logprobs"]]
    (step,) = harness.metrics(tmp_path / "run")
    assert -sum(logprobs) / len(logprobs) == pytest.approx(step["entropy"], abs=5e-5)


def test_they_are_what_score_gives(tiny, tmp_path):
    flags = ["train", "--method", "grpo", "--model", tiny, *harness.worker(), "--batch-size", 2]
    episodes = first_step(flags, tmp_path, "--max-new-tokens", 40, "--temperature", 0.8)
    turns = parts(episodes, "turns")
    assert_spelled(turns)
    assert_all_counted(turns, tmp_path)
    # Random bytes now and then spell a character, which goes to the last of its tokens.
    pairs = [pair for t in turns for pair in zip(t["tokens"], t["tokens"][1:], strict=False)]
    assert any(not a and len(b) == 1 and "\x7f" < b < "\ufffd" for a, b in pairs)

    first = episodes[0]["turns"][0]
    chat = [{"messages": [{"role": "user", "content": first["observation"]}]}]
    flags = ["--data", harness.write_records(tmp_path / "chat.jsonl", chat), "--json"]
    (reply,) = harness.json_lines(harness.run("generate", "--model", tiny, *flags).stdout)
    row = {"ids": reply["prompt_ids"] + first["ids"]}
    (scored,) = harness.score(tiny, [row], "--temperature", 0.8)
    assert first["logprobs"] == pytest.approx(scored["logprobs"][-len(first["ids"]) :], abs=5.1e-5)


def test_a_thinkers_go_with_its_thoughts(tiny, tmp_path):
    episodes = first_step(methods.flags("ttexplore", tiny, tmp_path), tmp_path)
    assert_spelled(parts(episodes, "thoughts"), "text")
    assert not any("tokens" in turn for turn in parts(episodes, "turns"))


def test_a_planners_and_its_executors_are_told_apart(tiny, tmp_path):
    flags = ["train", "--method", "grpo", "--model", tiny, *harness.worker(), "--batch-size", 1]
    flags += ["--strategy", "hierarchical", "--executor.max-turns", 1, "--max-turns", 2]
    episodes = first_step(flags, tmp_path, "--max-new-tokens", 3)
    assert_spelled(parts(episodes, "subtasks"), "text")
    assert_spelled(parts(episodes, "turns"))
    assert_all_counted(parts(episodes, "subtasks") + parts(episodes, "turns"), tmp_path)


def test_a_tree_has_them_on_each_turn_that_it_kept(tiny, tmp_path):
    episodes = first_step(methods.flags("treepo", tiny, tmp_path), tmp_path)
    trees = harness.json_lines((tmp_path / "run" / "trees.jsonl").read_text())
    assert_spelled([n for n in parts(trees, "nodes") if n["fate"] == "kept" and "reply" in n])
    leaves = [episode["turns"] for episode in episodes if episode["end"] != "failed"]
    assert_spelled([turns[-1] for turns in leaves])
    assert not any("tokens" in turns[0] for turns in leaves)


def test_each_role_of_a_team_has_its_own(tiny, tmp_path):
    episodes = first_step(methods.flags("iac", tiny, tmp_path), tmp_path)
    assert_spelled(parts(parts(episodes, "turns"), "roles"))


def test_an_outside_agents_calls_have_them(talker, tmp_path):
    program = harness.ROOT / "tests" / "support" / "outside_agent.py"
    env = "agent:" + shlex.join([sys.executable, "-S", str(program), "coin"])
    flags = ["train", "--method", "grpo", "--model", talker, "--env", env, "--batch-size", 1]
    turns = parts(first_step(flags, tmp_path, "--group-size", 3), "turns")
    assert_spelled(turns)
    assert_all_counted(turns, tmp_path)
