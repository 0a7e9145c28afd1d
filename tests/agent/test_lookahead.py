"""Searching an environment, and the world model that guides it."""

import json
import re
import shlex
import sys
from fractions import Fraction

import pytest
from support import bert, harness

GAME = ["--env", "game24:all"]
BUDGET = ["--search.budget", 60, "--search.simulations", 500]
LOSSES = ["infonce", "covariance", "dynamics", "consistency", "policy_value", "diversity"]
LOSSES += ["thought_value", "exploration", "kl"]


def evaluate(*flags):
    return json.loads(harness.run("eval", "--json", *flags).stdout)


def learn(out, *flags, status=0):
    flags = ["--world.positions", 8, "--steps", 1, "--batch-size", 2, *flags, "--out", out]
    return harness.run("train", "--method", "world-model", *flags, status=status)


def corridor(*arguments):
    command = [sys.executable, "-S", harness.ROOT / "tests" / "support" / "corridor.py", *arguments]
    return ["--env", "exec:" + shlex.join(map(str, command)), "--exec.workers", 1]


def test_a_trained_world_model_solves_unseen_puzzles_within_the_budget(world_model, tmp_path):
    before = evaluate("--world-model", "untrained", *GAME, *BUDGET)
    after = evaluate("--model", world_model, *GAME, *BUDGET, "--out", tmp_path / "episodes")
    alone = evaluate("--model", world_model, *GAME, "--search.simulations", 0)
    assert after["success"] > max(before["success"], alone["success"]) + 0.25
    assert alone["cost"]["simulated_steps"] == 0
    for episode in harness.json_lines((tmp_path / "episodes").read_text()):
        assert episode["simulated_steps"] + len(episode["turns"]) <= 60
        answer = episode["last_observation"].split("=")[0]
        numbers = re.findall(r"\d+", episode["turns"][0]["observation"])
        assert sorted(re.findall(r"\d+", answer)) == sorted(numbers)
        value = eval(re.sub(r"\d+", r"F(\g<0>)", answer), {"F": Fraction})
        assert (value == 24) == episode["success"]


@pytest.mark.parametrize("algorithm", ["mcts", "beam"])
def test_latent_search_takes_only_real_steps(algorithm, world_model):
    result = evaluate("--model", world_model, *GAME, "--latent", "--search.algorithm", algorithm)
    assert result["cost"]["simulated_steps"] == 0
    assert result["cost"]["evaluations"] > 2 * result["cost"]["turns"]
    assert result["rejected"] == 0 and result["success"] > 0.03  # random play wins about 0.01


def test_the_networks_agree_with_a_second_implementation(world_model, tmp_path):
    pytest.importorskip("safetensors.numpy")
    sys.path.insert(0, str(harness.ROOT / "bench"))
    import world_probe

    networks = world_probe.Networks(world_model / "world_model")
    evaluate("--model", world_model, *GAME, "--search.simulations", 0, "--out", tmp_path / "played")
    for episode in harness.json_lines((tmp_path / "played").read_text()):
        hands = [tuple(map(Fraction, turn["observation"].split()[1:])) for turn in episode["turns"]]
        logits = networks.predict(networks.represent(hands[:1]))[1][0]
        slots = world_probe.successors(hands[0])
        assert logits[slots[hands[1]]] == pytest.approx(max(logits[list(slots.values())]), abs=1e-4)
    hands = [tuple(map(Fraction, (a, b, 11, 13))) for a in range(1, 6) for b in range(6, 11)]
    moved, unmoved = world_probe.dynamics_accuracy(networks, hands, 1)
    assert moved > max(unmoved, 4 / 64)


def test_each_loss_has_a_column_a_weight_and_a_switch(tmp_path):
    def first_step(name, *flags):
        flags = [*GAME, "--world.solver-steps", 0, "--world.moves-per-update", 3, *flags]
        learn(tmp_path / name, *flags, "--max-grad-norm", 0)
        weights = (tmp_path / name / "world_model" / "world_model.safetensors").read_bytes()
        return harness.metrics(tmp_path / name)[0], weights

    line, weights = first_step("all")
    usual = dict(zip(LOSSES, [0.5, 0.04, 1, 0.1, 1, 0.01, 0.1, 0.01, 0.05], strict=True))
    assert line["loss"] == pytest.approx(sum(w * line[f"loss_{k}"] for k, w in usual.items()))
    for loss in LOSSES:
        off, zero = (
            first_step(loss, "--loss.off", loss),
            first_step(f"{loss}0", f"--loss.{loss}", 0),
        )
        assert off[1] == zero[1] != weights
    assert (
        "use some of infonce, "
        in learn(tmp_path / "x", *GAME, "--loss.off", "kl,z", status=2).stderr
    )


def test_collapsed_states_raise_one_warning(tmp_path):
    flags = ["--loss.variance", "card", "--loss.off", "infonce,policy_value", "--steps", 30]
    done = learn(tmp_path / "collapsed", *GAME, *flags, "--lr", 0.01)
    assert done.stderr.count("the states have collapsed") == 1
    assert harness.metrics(tmp_path / "collapsed")[-1]["state_deviation"] < 0.1
    assert "collapsed:" not in learn(tmp_path / "sound", *GAME, "--steps", 30).stderr


@pytest.mark.parametrize("budget", [0, 12])
def test_an_environment_without_snapshots_is_replayed_and_every_step_counts(budget, tmp_path):
    flags = ["--strategy", "mcts", "--episodes", 3, "--search.budget", budget, "--max-turns", 4]
    result = evaluate(*corridor(tmp_path / "log"), *flags)
    steps = (tmp_path / "log").read_text().count("step")
    assert steps == result["cost"]["turns"] + result["cost"]["simulated_steps"]
    assert steps <= 3 * budget if budget else (result["success"], result["cost"]["turns"]) == (1, 9)


def test_self_play_alone_learns_from_words(tmp_path):
    env = [*corridor(tmp_path / "log"), "--max-turns", 5]
    flags = ["--steps", 6, "--search.simulations", 16, "--world.moves-per-update", 0.5]
    learn(tmp_path / "run", *env, *flags)
    assert "world.solver_steps: 0\n" in (tmp_path / "run" / "config.yaml").read_text()
    for way in ["--search.simulations", 0], ["--latent"]:
        result = evaluate("--model", tmp_path / "run", *env, "--episodes", 1, *way)
        assert (result["success"], result["cost"]["turns"]) == (1, 3)
    done = learn(tmp_path / "other", *env, "--world.solver-steps", 1, status=2)
    assert "give --world.solver-steps 0" in done.stderr


def test_a_language_models_likelihoods_are_the_priors(tiny, demonstrations, tmp_path):
    flags = ["--data", demonstrations, "--lora-rank", 0, "--lr", 0.01, "--steps", 60]
    harness.run("train", "--method", "sft", "--model", tiny, *flags, "--out", tmp_path / "sft")
    flags = [*harness.ROOM, "--split", "train", "--episodes", 21, "--max-turns", 2]
    flags += ["--strategy", "mcts", "--search.simulations", 0]
    guided, blind = evaluate("--model", tmp_path / "sft", *flags), evaluate(*flags)
    assert guided["success"] > blind["success"] + 0.2
    assert guided["rejected"] == 0 and guided["cost"]["tokens_read"] > 0


def test_a_world_model_finds_its_encoder_and_refuses_another(tiny, parrot, tmp_path):
    env = ["--env", "locks:1", "--max-turns", 3, "--search.simulations", 4]
    for name, model in ("causal", tiny), ("masked", bert.save(tmp_path / "bert")):
        learn(tmp_path / name, "--model", model, *env, "--steps", 2, "--world.solver-steps", 1)
        flags = ["--world-model", tmp_path / name, *env, "--episodes", 4]
        assert evaluate(*flags)["cost"]["evaluations"] > 12
        done = harness.run("eval", "--model", parrot, *flags, status=2)
        assert f"made for the states of another model, {model}" in done.stderr


def test_a_world_model_plans_in_pddl(tmp_path):
    env = ["--env", f"pddl:{harness.shared_data('pddl/gripper')}", "--max-turns", 30]
    learn(tmp_path, *env, "--steps", 12, "--batch-size", 8, "--world.positions", 16)
    flags = [*env, "--split", "dev", "--episodes", 30, "--search.budget", 300]
    breadth = evaluate(*flags, "--strategy", "mcts", "--search.algorithm", "breadth")
    assert evaluate(*flags, "--model", tmp_path)["success"] > breadth["success"] + 0.2


def test_a_search_does_not_go_in_circles():
    gripper = f"pddl:{harness.shared_data('pddl/gripper')}"
    done = harness.run("plan", "--json", "--env", gripper, "--max-turns", 12)
    moves = json.loads(done.stdout)["thoughts"]
    assert len(set(moves)) > 6


def test_a_mixture_has_its_members_features_and_slots(world_model):
    one = ["--env", "game24:1,2,3,4", "--model", world_model, *BUDGET]
    mixed = evaluate(*one, "--env", "mix:game24:1,2,3,4 + game24:1,2,3,4")
    assert mixed["cost"]["evaluations"] == 2 * evaluate(*one)["cost"]["evaluations"]


def test_a_worker_may_decline_in_some_states(tmp_path):
    """It has no expert after a left, and lists no actions after two."""
    env = [*corridor(tmp_path / "log", "fussy"), "--max-turns", 5]
    assert evaluate(*env, "--strategy", "mcts", "--episodes", 1)["success"] == 1
    learn(tmp_path / "run", *env, "--batch-size", 16)
    episodes = harness.json_lines((tmp_path / "run" / "episodes.jsonl").read_text())
    assert {episode["end"] for episode in episodes} == {"terminated", "turn_limit"}


def test_options_that_do_nothing_get_a_warning(tmp_path):
    done = harness.run("eval", *GAME, "--expert", "--episodes", 1, "--search.budget", 5)
    assert "--search.budget has no effect without --strategy mcts" in done.stderr
    assert "--latent is only for validation" in learn(tmp_path, *GAME, "--latent").stderr


def test_what_cannot_be_searched_is_refused(tiny, world_model, tmp_path):
    def refusal(*flags):
        return harness.run(*flags, status=2).stderr

    assert "actions" in refusal("eval", *harness.worker(), "--strategy", "mcts")
    assert "another kind of environment" in refusal(
        "eval", "--model", world_model, "--env", "locks:2"
    )
    assert "--latent needs --world-model" in refusal(
        "eval", *GAME, "--strategy", "mcts", "--latent"
    )
    assert "has no world_model.json" in refusal("eval", *GAME, "--world-model", tiny)
    for trained, validated in ("locks:2", "game24:all"), ("game24:all", "locks:2"):
        done = learn(tmp_path / "x", "--env", trained, "--eval-env", validated, status=2)
        assert f"another kind of environment than {validated}" in done.stderr
    assert "writes no text" in refusal("generate", "--model", world_model, "--prompt", "go")
    assert "samples no reply" in refusal(
        "train", "--method", "grpo", "--model", tiny, *GAME, "--strategy", "mcts", "--out", tmp_path
    )


def test_the_recipe_runs(tmp_path):
    data = harness.shared_data("game24").parent
    settings = {"data": data, "learn.steps": 4, "learn.world.solver_steps": 3, "split": "dev"}
    summary = harness.run_recipe("world-model.yaml", tmp_path, settings)
    assert summary["before"]["episodes"] == summary["after"]["episodes"] == 100
    assert summary["after"]["success"] > summary["before"]["success"]
    assert summary["after"]["settings"]["search.budget"] == 150
