"""Run folders: every method trains, and a run repeats exactly, however it is cut up."""

import json
import math
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from support import harness, levels, methods, teams

RL_METHODS = ["grpo", "dr-grpo", "dapo", "gspo", "rloo", "reinforce", "gigpo"]
CRITICS = ["ppo", "treepo", "atpo"]
# The two that learn from a team's pairs are resumed in their own tests, and by the kills.
METHODS = [method for method in methods.METHODS if method not in ("madpo", "marlhf")]
PAIRS = [
    {"prompt": f"go to the {colour} ball", "chosen": " turn left", "rejected": " drop"}
    for colour in ("red", "green", "blue", "grey", "purple")
]


@pytest.fixture
def flags_of(tiny, demonstrations, tmp_path):
    def flags(method):
        common = ["train", "--method", method, "--model", tiny, "--batch-size", 2, "--lr", 3e-3]
        if method == "sft":
            return [*common, "--data", demonstrations, "--lora-rank", 0, "--warmup", 4]
        if method in ("lm", "mlm"):  # a falling rate would depend on the run's length
            steady = ["--schedule", "constant", "--batch-size", 1, "--accumulation-steps", 2]
            return [*methods.flags(method, tiny, tmp_path), *steady]
        if method in methods.DRAFTERS:
            steady = ["--schedule", "constant", "--draft.own-text", "--eval-every", 3]
            return [*methods.flags(method, tiny, tmp_path), *steady]
        if method == "world-model":  # the store wraps, and nothing follows the run's length
            flags = ["--env", "game24:all", "--world.solver-steps", 2, "--world.replay", 20]
            flags += ["--loss.off", "exploration", "--world.correction", 1, "--batch-size", 2]
            return ["train", "--method", method, *flags, "--world.positions", 8]
        if method in methods.RESEARCH:  # the replay wraps
            steady = ["--research.replay", 16, "--research.exploring-steps", 4]
            steady += ["--research.steps-per-update", 9, "--research.target-every", 3]
            return [*methods.flags(method, tiny, tmp_path), *steady * (method == "research")]
        if method == "dpo":
            return [*common, "--data", harness.write_records(tmp_path / "pairs.jsonl", PAIRS)]
        if method.startswith("glider"):
            common += [
                "--model",
                levels.appraised(tiny),
                "--data",
                levels.data(tmp_path),
                "--updates",
                2,
            ]
            online = [
                *harness.worker(),
                "--max-new-tokens",
                12,
                "--online.replay",
                2,
                "--online.updates",
                2,
            ]
            return common + online * (method == "glider-online")
        if method in methods.REWARDED_TEAMS:
            return [
                *common,
                *teams.lengths(tmp_path),
                *methods.METHODS[method],
                "--reference-kl-enabled",
            ]
        if method not in [*RL_METHODS, "ttexplore", *CRITICS]:
            return [*methods.flags(method, tiny, tmp_path), "--schedule", "constant"]
        sampling = ["--group-size", 3, "--max-new-tokens", 4, "--temperature", 0.6]
        tuning = ["--kl", 0.1, "--updates", 2, "--lora-rank", 0 if method == "gigpo" else 4]
        if method == "ttexplore":
            common += methods.thinking(tiny)
        if method in CRITICS:
            tuning += ["--mini-batches", 2, "--critic.solo-steps", 1, "--critic.lr", 0.01]
            tuning += ["--critic.lora-rank", 0 if method == "ppo" else 2]
        if method == "atpo":  # near which the statistics decide
            tuning += ["--atpo.threshold", 0.1, "--atpo.least-deviation", 0, "--group-size", 1]
        return [*common, *harness.worker(), "--exec.workers", 2, *sampling, *tuning]

    return flags


def outcome(run):
    """All that must repeat: weights, episodes, and every figure but times."""
    folders = ["adapter", "model", "draft", "world_model"]
    found = [path for folder in folders for path in run.glob(f"{folder}/*.safetensors")]
    (weights,) = found or sorted(run.glob("researcher/*.safetensors"))[-1:]
    figures = [
        {key: value for key, value in line.items() if "seconds" not in key}
        for line in harness.metrics(run)
    ]
    others = sorted(
        [
            *run.glob("critic/*.safetensors"),
            *run.glob("agent_*/*.safetensors"),
            *run.glob("trees.jsonl"),
            *run.glob("heads.safetensors"),
            *run.glob("researcher/*"),
        ]
    )
    others = [path.read_bytes() for path in others]
    return weights.read_bytes(), (run / "episodes.jsonl").read_text(), figures, others


@pytest.mark.parametrize("method", METHODS)
def test_pitfall_9_three_steps_and_three_more_equal_six(method, flags_of, tmp_path):
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    harness.run(*flags_of(method), "--steps", 6, "--out", whole, "--threads", 1)
    harness.run(*flags_of(method), "--steps", 3, "--out", halves, "--concurrency", 1)
    assert outcome(halves)[0] != outcome(whole)[0]
    harness.run("train", "--resume", "--steps", 6, "--out", halves, "--threads", 3)
    assert outcome(halves) == outcome(whole)
    lines = harness.metrics(whole)
    assert [line["step"] for line in lines] == [1, 2, 3, 4, 5, 6]
    needed = ["loss", "grad_norm", "seconds"]
    needed += ["reward", "kl", "tokens_sampled"] * (
        method in (*RL_METHODS, "ttexplore", *CRITICS, *methods.REWARDED_TEAMS)
    )
    assert all(math.isfinite(line[key]) for line in lines for key in needed)


def start(flags):
    # Under nohup a child would inherit "ignore", but it does not inherit a handler.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    return subprocess.Popen([harness.PROGRAM, *map(str, flags)], stderr=subprocess.PIPE, text=True)


def wait_for_steps(process, run, count):
    log = run / "metrics.jsonl"
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") >= count):
        time.sleep(0.001)


@pytest.mark.parametrize(
    "method", ["sft", "reinforce", "ttexplore", "atpo", "world-model", "research"]
)
def test_a_run_killed_at_random_moments_ends_with_the_same_bytes(method, flags_of, tmp_path):
    steps = 60
    flags = [*flags_of(method), "--steps", steps, "--schedule", "cosine", "--save-every", 2]
    harness.run(*flags, "--out", tmp_path / "whole")
    rng, run, kills = random.Random(1), tmp_path / "killed", 0
    for reached in [0, 0, 0, 0, *range(1, steps + 1, 3), steps, steps]:
        with start([*flags, "--out", run, "--resume"]) as process:
            if reached:
                wait_for_steps(process, run, reached)
            time.sleep(rng.uniform(0, 0.01))
            process.kill()
        assert process.returncode in (0, -signal.SIGKILL)
        kills += process.returncode != 0
    assert kills >= 5
    harness.run(*flags, "--out", run, "--resume")
    assert outcome(run) == outcome(tmp_path / "whole")
    kept = sorted(path.name for path in (run / "checkpoints").iterdir())
    assert kept[-3:] == [f"step-{step:010}" for step in (56, 58, 60)]


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_saves_and_a_second_process_is_refused(sign, flags_of, tmp_path):
    run, flags = tmp_path / "run", [*flags_of("grpo"), "--save-every", 0]
    with start([*flags, "--out", run, "--steps", 100000]) as process:
        wait_for_steps(process, run, 2)
        second = harness.run("train", "--resume", "--out", run, status=2)
        process.send_signal(sign)
        assert "is saved" in process.communicate()[1]
    assert process.returncode == 130
    assert "another process" in second.stderr
    steps = len(harness.metrics(run))
    assert [path.name for path in (run / "checkpoints").iterdir()] == [f"step-{steps:010}"]
    harness.run("train", "--resume", "--out", run, "--steps", steps + 2)
    harness.run(*flags, "--out", tmp_path / "whole", "--steps", steps + 2)
    assert outcome(run) == outcome(tmp_path / "whole")


def test_resuming_refuses_what_would_change_the_result(tiny, tmp_path):
    data = harness.write_records(tmp_path / "data.jsonl", [{"text": "go to the red ball"}])
    run = ["train", "--out", tmp_path / "run"]
    flags = [*run, "--method", "sft", "--model", tiny, "--data", data, "--steps", 2]
    harness.run(*flags)
    before = outcome(tmp_path / "run"), (tmp_path / "run" / "config.yaml").read_text()
    harness.run("init", "--data", data, "--out", tmp_path / "other")
    other_data = harness.write_records(tmp_path / "other.jsonl", [{"text": "go to the blue ball"}])
    for change, words in [
        ([], "add --resume"),
        (["--resume", "--lr", 0.5], "began with --lr 0.0001"),
        (["--resume", "--lora-rank", 2], "began with --lora-rank 16"),
        (["--resume", "--system", "hi"], "began with --system none"),
        (["--resume", "--steps", 1], "2 steps already"),
        (["--resume", "--model", tmp_path / "other"], "the base model"),
        (["--resume", "--data", other_data], "the data has changed"),
    ]:
        assert words in harness.run(*flags, *change, status=2).stderr
    assert (outcome(tmp_path / "run"), (tmp_path / "run" / "config.yaml").read_text()) == before
    harness.run(*flags, "--resume", "--data", data.rename(tmp_path / "moved.jsonl"), "--steps", 3)


def test_config_is_yaml_with_resolved_values(flags_of, tmp_path):
    yaml = pytest.importorskip("yaml")
    stop = 'a"\n\\é\U0001f333\x7f\x85\u2028'
    flags = [*flags_of("dapo"), "--steps", 1, "--stop", stop, "--lr", "1e-5"]
    harness.run(*flags, "--out", tmp_path / "run")
    config = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    assert (config["version"], config["lr"], config["stop"]) == (1, 1e-5, [stop])
    assert (config["clip_high"], config["lora_alpha"]) == (0.28, 8)
    harness.run(*flags, "--out", tmp_path / "run", "--resume")


def test_pitfall_6_every_ratio_is_1_before_the_first_update(flags_of, tmp_path):
    exact = ["--kl", 0, "--updates", 1, "--clip-low", 0, "--clip-high", 0, "--top-k", 50]
    harness.run(*flags_of("grpo"), *exact, "--steps", 4, "--out", tmp_path / "run")
    for line in harness.metrics(tmp_path / "run"):
        assert (line["kl"], line["clipped"]) == (0, 0)
        assert line["grad_norm"] > 0


@pytest.mark.parametrize("rank", [0, 4])
def test_kl_is_to_the_policy_that_the_run_started_from(rank, flags_of, tmp_path):
    flags = [*flags_of("grpo"), "--updates", 1, "--lora-rank", rank, "--steps", 2]
    harness.run(*flags, "--out", tmp_path / "first")
    harness.run(*flags, "--model", tmp_path / "first", "--out", tmp_path / "second")
    for run in ("first", "second"):
        first, second = harness.metrics(tmp_path / run)
        assert first["kl"] == 0 < second["kl"]


def test_pitfall_7_the_last_short_batch_is_used(tiny, tmp_path):
    rows = [{"ids": [7] * (1 + 2**i)} for i in range(5)]
    flags = ["--model", tiny, "--data", harness.write_records(tmp_path / "data.jsonl", rows)]
    run = tmp_path / "run"
    harness.run("train", "--method", "sft", *flags, "--batch-size", 2, "--epochs", 2, "--out", run)
    tokens = [line["tokens_trained"] for line in harness.metrics(run)]
    assert (len(tokens), sum(tokens[:3]), sum(tokens[3:])) == (6, 31, 31)


def test_sft_trains_on_what_the_assistant_writes(tiny, tmp_path):
    user, reply = {"role": "user", "content": "go"}, {"role": "assistant", "content": "turn left"}
    chat, text = {"messages": [user, reply]}, {"text": "go turn left<|end|>"}
    for i, (record, scored, count) in enumerate(
        [
            (chat, chat, 3),
            ({"prompt": [user], "completion": [reply]}, chat, 3),
            ({"prompt": [user], "completion": "turn left"}, chat, 3),
            ({"turns": [{"observation": "go", "reply": "turn left"}]}, chat, 3),
            ({"prompt": "go", "completion": " turn left"}, text, None),
            ({"text": "go turn left"}, text, None),
        ]
    ):
        data = harness.write_records(tmp_path / "data.jsonl", [record])
        run = tmp_path / str(i)
        harness.run("train", "--method", "sft", "--model", tiny, "--data", data, "--out", run)
        written = harness.score(tiny, [scored])[0]["logprobs"][-(count or 0) :]
        (step,) = harness.metrics(run)
        assert step["tokens_trained"] == len(written)
        assert step["loss"] == pytest.approx(-sum(written) / len(written), rel=1e-6)


def test_dpo_learns_the_preference_and_validates(flags_of, tmp_path):
    check = ["--eval-data", tmp_path / "pairs.jsonl", "--eval-every", 10]
    harness.run(*flags_of("dpo"), *check, "--steps", 25, "--out", tmp_path / "run")
    lines = harness.metrics(tmp_path / "run")
    assert lines[0]["loss"] == pytest.approx(math.log(2), abs=1e-9)
    assert [line["step"] for line in lines if "eval_loss" in line] == [10, 20, 25]
    assert lines[-1]["eval_loss"] < 0.5


@pytest.mark.parametrize("method", RL_METHODS)
def test_each_method_raises_the_reward(method, tiny, tmp_path):
    flags = ["--model", tiny, *harness.worker(), "--exec.workers", 2, "--max-new-tokens", 3]
    tuning = ["--lora-rank", 0, "--lr", 0.01, "--steps", 50, "--batch-size", 2]
    harness.run("train", "--method", method, *flags, *tuning, "--out", tmp_path / "run")
    rewards = [line["reward"] for line in harness.metrics(tmp_path / "run")]
    assert sum(rewards[-5:]) > 1.5 * sum(rewards[:5])


def test_validation_does_not_change_training(flags_of, tmp_path):
    flags = [*flags_of("grpo"), "--steps", 4]
    harness.run(*flags, "--out", tmp_path / "plain")
    harness.run(*flags, "--eval-every", 2, "--eval-episodes", 5, "--out", tmp_path / "checked")
    assert outcome(tmp_path / "plain")[:2] == outcome(tmp_path / "checked")[:2]
    assert ["eval_score" in line for line in harness.metrics(tmp_path / "checked")] == [0, 1, 0, 1]


def test_dynamic_sampling_replaces_groups_with_equal_rewards(tiny, tmp_path):
    flags = ["train", "--method", "dapo", "--model", tiny, "--steps", 1, "--max-new-tokens", 1]
    pairs = [*harness.worker(), "--group-size", 2, "--max-turns", 1]
    harness.run(*flags, *pairs, "--out", tmp_path / "some")
    (step,) = harness.metrics(tmp_path / "some")
    assert step["groups_without_signal"] > 0
    assert step["episodes"] > step["tokens_trained"] == 8 * 2
    done = harness.run(*flags, *harness.ROOM, "--max-turns", 1, "--out", tmp_path / "none")
    assert "only 0 of 8 groups" in done.stderr
    assert harness.metrics(tmp_path / "none")[0]["groups_without_signal"] == 80


def test_a_diverging_run_stops_and_its_checkpoints_stay_whole(flags_of, tmp_path):
    run = tmp_path / "run"
    wild = ["--lr", 1e6, "--weight-decay", 100, "--save-every", 1, "--steps", 30]
    done = harness.run(*flags_of("sft"), *wild, "--out", run, status=1)
    assert "not finite" in done.stderr
    assert "--lr" in done.stderr
    last = max((run / "checkpoints").iterdir())
    assert json.loads((last / "state.json").read_text())["step"] < 30
    assert len(harness.score(last, [{"text": "go to the ball"}])) == 1


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGHUP])
def test_a_stop_saves_even_when_no_one_reads_the_progress(sign, flags_of, tmp_path):
    run = tmp_path / "run"
    chatty = ["--eval-every", 1, "--eval-episodes", 1, "--save-every", 0, "--steps", 100000]
    with start([*flags_of("grpo"), *chatty, "--out", run]) as process:
        wait_for_steps(process, run, 1)
        process.stderr.close()
        wait_for_steps(process, run, 4)
        process.send_signal(sign)
        process.send_signal(sign)
    assert process.returncode == 130
    assert list((run / "checkpoints").iterdir())
    assert "is unfinished" in harness.run("generate", "--model", run, "--prompt", "go").stderr


def test_a_failure_in_the_middle_of_a_step_saves_the_step_before(flags_of, tmp_path):
    """The pass of a long task does not fit, after REINFORCE has already moved its baseline."""
    flags = [*flags_of("reinforce"), *harness.worker("wordy", 4), "--kl", 0, "--steps", 3]
    flags += ["--seed", 2, "--batch-size", 1, "--micro-batch-tokens", 64]
    harness.run(*flags, "--out", tmp_path / "whole")
    tight = harness.memory_leaving(700_000, *flags, "--out", tmp_path / "probe")
    done = harness.run(*flags, "--memory", tight, "--out", tmp_path / "cut", status=2)
    assert "raise --memory" in done.stderr
    assert "step 2 is saved" in done.stderr
    harness.run(*flags, "--memory", 0, "--out", tmp_path / "cut", "--resume")
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")
    assert not harness.run("generate", "--model", tmp_path / "cut", "--prompt", "go").stderr


@pytest.mark.parametrize("fault", ["long", "nan"])
def test_a_batch_with_nothing_to_learn_from_is_no_step(fault, flags_of, tmp_path):
    flags = [*harness.worker(fault, 2), "--batch-size", 1, "--group-size", 40, "--steps", 3]
    harness.run(*flags_of("grpo"), *flags, "--out", tmp_path / "run")
    steps = harness.metrics(tmp_path / "run")
    assert [(step["episodes"], step["grad_norm"] > 0) for step in steps] == [(80, True)] * 3


def test_a_users_copy_of_a_checkpoint_is_neither_resumed_nor_pruned(flags_of, tmp_path):
    folder = tmp_path / "run" / "checkpoints"
    flags = [*flags_of("sft"), "--save-every", 1, "--keep-checkpoints", 1, "--out", folder.parent]
    harness.run(*flags, "--steps", 1)
    for name in ("step-0000000001-best", "step-0000000001.old", "step-best"):
        shutil.copytree(folder / "step-0000000001", folder / name)
    harness.run(*flags, "--resume", "--steps", 2)
    assert "after step 2" in harness.run(*flags, "--resume", "--steps", 3).stderr
    names = {path.name for path in folder.iterdir()}
    assert names == {"step-0000000001-best", "step-0000000001.old", "step-best", "step-0000000003"}


def test_a_run_resumes_from_another_folder(tiny, demonstrations, tmp_path):
    flags = ["--method", "sft", "--model", os.path.relpath(tiny, demonstrations.parent)]
    flags += ["--data", demonstrations.name, "--out", tmp_path / "run", "--steps", 1]
    harness.run("train", *flags, cwd=demonstrations.parent)
    harness.run("train", "--resume", "--out", "run", "--steps", 2, cwd=tmp_path)
    assert len(harness.metrics(tmp_path / "run")) == 2


def test_sft_on_sampled_episodes_uses_their_ids_and_adds_no_end_to_a_cut_reply(tiny, tmp_path):
    data = tmp_path / "episodes.jsonl"
    sampling = ["--max-new-tokens", 5, "--episodes", 3, "--out", data]
    harness.run("collect", "--model", tiny, *harness.worker(), *sampling)
    episodes = harness.json_lines(data.read_text(encoding="utf-8"))
    sampled = sum(len(turn["ids"]) for episode in episodes for turn in episode["turns"])
    foreign = {"observation": "go", "reply": "turn left", "ids": [9, 9, 9, 9], "cut_off": True}
    harness.write_records(data, [*episodes, {"turns": [foreign]}])
    harness.run(
        "train", "--method", "sft", "--model", tiny, "--data", data, "--out", tmp_path / "r"
    )
    assert harness.metrics(tmp_path / "r")[0]["tokens_trained"] == sampled + 2


def test_a_trained_model_is_prompted_as_in_its_training(tiny, tmp_path):
    run, short = tmp_path / "run", ["--max-new-tokens", 1, "--max-turns", 1]
    training = ["--method", "grpo", "--steps", 1, "--window", 0, "--strategy", "act"]
    harness.run("train", "--model", tiny, *harness.ROOM, *training, *short, "--out", run)
    for model in (run, run / "adapter", run / "checkpoints" / "step-0000000001"):
        flags = ["--model", model, "--env", "babyai:GoToObj", "--window", 3, "--episodes", 1]
        used = json.loads(harness.run("eval", *flags, *short, "--json").stdout)["settings"]
        assert (used["babyai.text"], used["system"], used["strategy"]) == ("terse", "", "act")
        assert used["window"] == 3


def test_a_broken_validation_source_is_found_at_the_start(flags_of, tmp_path):
    flags = ["--eval-env", "exec:exit 1", "--out", tmp_path / "run"]
    assert "validation" in harness.run(*flags_of("sft"), *flags, status=1).stderr
    assert not (tmp_path / "run").exists()
