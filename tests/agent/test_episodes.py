"""Episodes through the program: contexts, endings, and environments that break."""

import json

import pytest
from support import harness


def evaluate(tmp_path, *flags):
    out = tmp_path / "episodes.jsonl"
    done = harness.run("eval", *flags, "--json", "--out", out)
    return json.loads(done.stdout), harness.json_lines(out.read_text(encoding="utf-8"))


@pytest.mark.parametrize("fault", ["hang", "die", "close", "nan"])
def test_pitfall_14_a_broken_worker_costs_its_episode_and_is_no_reward(fault, tiny, tmp_path):
    flags = ["--model", tiny, "--max-new-tokens", 3, "--temperature", 1, "--env-timeout", 3]
    _, healthy = evaluate(tmp_path, *flags, *harness.worker(), "--episodes", 6)
    result, episodes = evaluate(tmp_path, *flags, *harness.worker(fault, 3), "--episodes", 6)
    assert (result["episodes"], result["failed"]) == (6, 2)
    assert ["reward" in episode for episode in episodes] == [False, True, True] * 2
    rewards = [episode["reward"] for episode in healthy if episode["task"] % 3]
    assert result["reward"] == pytest.approx(sum(rewards) / 4)

    training = ["--method", "grpo", "--steps", 1, "--batch-size", 3, "--group-size", 2]
    done = harness.run(
        "train", *training, *flags, *harness.worker(fault, 3), "--out", tmp_path / "r"
    )
    assert "2 of 6 episodes failed" in done.stderr
    (step,) = harness.metrics(tmp_path / "r")
    assert (step["failed"], step["tokens_trained"]) == (2, step["tokens_sampled"])


def test_a_flood_on_the_error_stream_does_no_harm(tiny, tmp_path):
    flags = ["--model", tiny, "--max-new-tokens", 2, "--episodes", 3]
    assert evaluate(tmp_path, *flags, *harness.worker("flood", 1))[0]["failed"] == 0


@pytest.mark.parametrize("command", [["eval"], ["train", "--method", "grpo"]])
def test_a_run_stops_when_every_episode_fails(command, tiny, tmp_path):
    flags = ["--model", tiny, *harness.worker("nan", 1), "--max-new-tokens", 2]
    done = harness.run(*command, *flags, "--out", tmp_path / "out", status=1)
    assert "episodes failed; the first" in done.stderr
    assert "reward" in done.stderr


def test_pitfall_8_each_ending_is_recorded_and_a_full_context_ends_one_episode(tiny, tmp_path):
    flags = ["--model", tiny, "--max-new-tokens", 3, "--episodes", 3, *harness.worker("long", 2)]
    flags += ["--overflow", "end"]
    result, episodes = evaluate(tmp_path, *flags)
    assert [e["end"] for e in episodes] == ["context_full", "terminated", "context_full"]
    assert (result["failed"], result["ends"]["context_full"]) == (0, 2)
    assert evaluate(tmp_path, *flags, "--max-turns", 1)[1][1]["end"] == "turn_limit"
    cut = evaluate(tmp_path, *flags, "--max-context", 24, "--max-new-tokens", 100)[1][1]
    assert (cut["end"], len(cut["turns"])) == ("context_full", 1)
    assert "--max-context" in harness.run("eval", *flags, "--max-context", 4, status=2).stderr


def test_a_window_bounds_the_context(tiny, tmp_path):
    flags = ["--model", tiny, *harness.ROOM, "--max-new-tokens", 4, "--episodes", 4]
    flags += ["--overflow", "end"]
    ends = {
        window: {episode["end"] for episode in evaluate(tmp_path, *flags, "--window", window)[1]}
        for window in (-1, 2)
    }
    assert ends == {-1: {"context_full"}, 2: {"turn_limit"}}


def test_sampled_bytes_that_are_not_utf8_give_valid_json(tiny, tmp_path):
    flags = ["--model", tiny, "--temperature", 5, "--max-new-tokens", 40]
    _, episodes = evaluate(tmp_path, *flags, *harness.worker(), "--episodes", 4)
    assert any("\ufffd" in turn["reply"] for episode in episodes for turn in episode["turns"])
    done = harness.run("generate", *flags, "--prompt", "go", "--json")
    assert "\ufffd" in json.loads(done.stdout)["text"]


def test_the_expert_wins_and_noise_weakens_it(tmp_path):
    flags = ["--env", "babyai:GoToLocal", "--expert", "--episodes", 60, "--max-turns", 4]
    clean, episodes = evaluate(tmp_path, *flags)
    noisy, kept = evaluate(tmp_path, *flags, "--noise", 1, "--successes-only")
    assert clean["success"] > 0.85 > 0.7 > noisy["success"]
    assert len(kept) == round(60 * noisy["success"])
    low, high = noisy["intervals"]["success"]
    assert low < noisy["success"] < high < low + 0.26
    turn = episodes[0]["turns"][0]
    assert turn["reply"] == "Action: " + turn["action"]
    assert '"Action:"' in episodes[0]["system"]


def test_play_follows_a_collected_episode(tmp_path):
    _, episodes = evaluate(tmp_path, *harness.ROOM, "--expert", "--episodes", 8)
    episode = max(episodes, key=lambda e: len(e["turns"]))
    moves = "".join(f"Hm. Action: no. Action: {turn['action']}\n" for turn in episode["turns"])
    done = harness.run("play", *harness.ROOM, "--task", episode["task"], "--json", stdin=moves)
    lines = harness.json_lines(done.stdout)
    seen = [turn["observation"] for turn in episode["turns"]] + [episode["last_observation"]]
    assert [line["observation"] for line in lines] == seen
    assert [line["done"] for line in lines] == [False] * len(episode["turns"]) + [True]
    assert (lines[-1]["reward"], lines[-1]["progress"]) == (episode["reward"], 1)


def test_a_model_learns_answers_from_a_qa_file(tiny, tmp_path):
    answers = [{"prompt": f"the {c} ball", "answer": c} for c in ("red", "blue", "grey")]
    env = ["--env", f"qa:{harness.write_records(tmp_path / 'qa.jsonl', answers)}"]
    harness.run("collect", *env, "--expert", "--out", tmp_path / "data.jsonl")
    tuning = ["--lora-rank", 0, "--lr", 0.01, "--steps", 60, "--out", tmp_path / "run"]
    harness.run(
        "train", "--method", "sft", "--model", tiny, "--data", tmp_path / "data.jsonl", *tuning
    )
    results = [evaluate(tmp_path, *env, "--model", m)[0] for m in (tiny, tmp_path / "run")]
    assert [(r["episodes"], r["success"]) for r in results] == [(3, 0), (3, 1)]


def test_a_strategy_that_is_named_is_asked_for_even_without_instructions(tiny, tmp_path):
    flags = ["--model", tiny, *harness.worker(), "--max-new-tokens", 1, "--episodes", 1]
    assert "system" not in evaluate(tmp_path, *flags)[1][0]
    assert '"Action:"' in evaluate(tmp_path, *flags, "--strategy", "react")[1][0]["system"]


def test_long_prompts_at_the_start_do_not_end_an_evaluation(tiny, tmp_path):
    questions = [{"prompt": "go " * (600 if i < 70 else 1), "answer": "a"} for i in range(72)]
    path = harness.write_records(tmp_path / "qa.jsonl", questions)
    flags = ["eval", "--model", tiny, "--env", f"qa:{path}", "--max-new-tokens", 1, "--json"]
    done = harness.run(*flags, "--concurrency", 1)
    assert json.loads(done.stdout)["ends"]["context_full"] == 70
    assert "its test questions are its training questions" in done.stderr
    assert "own file" in harness.run(*flags, "--out", path, status=2).stderr
