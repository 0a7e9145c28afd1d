"""PPO, TreePO and ATPO as a user runs them: their logs, their critics and their refusals."""

import json
import random
import re
import shutil
import statistics
import time

import pytest
from support import dialogues, harness, methods, mpi
from support.harness import checkpoint, distance
from support.mock_endpoint import completion, serve

SMALL = ["--max-new-tokens", 8, "--batch-size", 3, "--critic.lr", 0.01, "--lr", 1e-3]


def train(out, model, *flags, method="atpo", status=0):
    env = [] if "--env" in flags else dialogues.GENERATED
    command = ["train", "--method", method, "--model", model, *env, *SMALL, "--out", out]
    return harness.run(*command, *flags, status=status)


def trees(run):
    return harness.json_lines((run / "trees.jsonl").read_text())


def children(tree, index):
    return [node for node in tree["nodes"] if node.get("parent") == index]


def depth(tree, node):
    return 1 + depth(tree, tree["nodes"][node["parent"]]) if "parent" in node else 0


@pytest.fixture(scope="module")
def run(asker, tmp_path_factory):
    out = tmp_path_factory.mktemp("atpo") / "run"
    train(out, asker, "--steps", 5, "--save-every", 1, "--keep-checkpoints", 9, "--gamma", 0.9)
    return out


def test_the_saved_trees_hold_all_that_their_decisions_and_credit_follow_from(run):
    spreads, decisions = {}, set()
    for step in range(1, 6):
        seen = {}
        for tree in (tree for tree in trees(run) if tree["step"] == step):
            for index, node in enumerate(tree["nodes"]):
                below = children(tree, index)
                kept = [child for child in below if child["fate"] == "kept"]
                for child in kept:
                    q = child["reward"] + 0.9 * child.get("value", 0)
                    assert child["advantage"] == pytest.approx(q - node["value"])
                if kept:
                    returns = [child["reward"] + 0.9 * child["target"] for child in kept]
                    assert node["target"] == pytest.approx(statistics.mean(returns))
                    assert node["leaves"] == sum(child["leaves"] for child in kept)
                if len(below) < 2:
                    continue
                q = [child["reward"] + 0.9 * child.get("value", 0) for child in below]
                variance = z = statistics.pvariance(q)
                if spreads:
                    mean, deviation = spreads.get(depth(tree, node), spreads["all"])
                    z = (variance - mean) / (max(deviation, 0.05) + 1e-7)
                want = 0.7 * abs(node["value"] - statistics.mean(q)) + 0.3 * z
                assert node["uncertainty"] == pytest.approx(want, abs=1e-9)
                assert (node["decision"] == "branched") == (want >= 1.2)
                assert len(kept) == (1 if node["decision"] == "narrowed" else 4)
                decisions.add(node["decision"])
                for key in ("all", depth(tree, node)):
                    seen.setdefault(key, []).append(variance)
        for key, values in seen.items():
            now = (statistics.mean(values), statistics.pstdev(values))
            spreads[key] = [
                0.4 * a + 0.6 * b for a, b in zip(now, spreads.get(key, now), strict=True)
            ]
    assert decisions == {"branched", "bypassed", "narrowed"}
    saved = json.loads((checkpoint(run, 5) / "state.json").read_text())["method"]["variance"]
    assert {
        s.get("depth", "all"): pytest.approx([s["mean"], s["deviation"]]) for s in saved
    } == spreads


def test_the_figures_count_pruned_tokens_and_weigh_leaves_by_their_chance(run):
    episodes = harness.json_lines((run / "episodes.jsonl").read_text())

    def worth(tree, index):
        kept = [
            i for i, n in enumerate(tree["nodes"]) if n.get("parent") == index and "leaves" in n
        ]
        after = statistics.mean(worth(tree, i) for i in kept) if kept else 0
        return tree["nodes"][index].get("reward", 0) + after

    for line in harness.metrics(run):
        own = [tree for tree in trees(run) if tree["step"] == line["step"]]
        turns = [node for tree in own for node in tree["nodes"][1:]]
        assert line["tokens_sampled"] == sum(node["tokens_sampled"] for node in turns)
        assert line["tokens_sampled"] == line["tokens_trained"] + line["tokens_pruned"]
        assert line["reward"] == pytest.approx(statistics.mean(worth(tree, 0) for tree in own))
        assert line["episodes"] == sum(tree["nodes"][0]["leaves"] for tree in own)
        assert line["episodes"] == sum(episode["step"] == line["step"] for episode in episodes)
        assert 0 <= line["valid_answers"] <= 1


def test_the_first_three_steps_teach_only_the_critic(run):
    def weights(name):
        return [(checkpoint(run, step) / name).read_bytes() for step in range(1, 6)]

    actor = weights("adapter/adapter_model.safetensors")
    assert [w == actor[0] for w in actor] == [True, True, True, False, False]
    assert len(set(weights("critic_head.safetensors"))) == 5
    assert [line["lr"] for line in harness.metrics(run)] == [0, 0, 0, 1e-3, 1e-3]


def test_a_run_may_keep_only_some_steps_episodes_and_trees(run, asker, tmp_path):
    train(tmp_path / "few", asker, "--steps", 5, "--gamma", 0.9, "--episodes-every", 3)
    for name in ("episodes.jsonl", "trees.jsonl"):
        few, every = (harness.json_lines((r / name).read_text()) for r in (tmp_path / "few", run))
        assert few == [line for line in every if line["step"] in (1, 4)]


def test_a_run_that_ends_before_the_actor_learns_says_so(asker, tmp_path):
    assert "only the critic has learned" in train(tmp_path / "run", asker, "--steps", 3).stderr
    more = harness.run("train", "--resume", "--out", tmp_path / "run", "--steps", 4)
    assert "only the critic" not in more.stderr


def test_a_saved_critic_gives_the_values_that_peft_and_its_head_give(run, asker, tmp_path):
    torch, peft = pytest.importorskip("torch"), pytest.importorskip("peft")
    transformers = pytest.importorskip("transformers")
    head = pytest.importorskip("safetensors.torch").load_file(run / "critic/value_head.safetensors")
    flags = ["--critic.model", run / "critic", "--critic.positions", 3, "--steps", 1]
    train(tmp_path / "next", asker, *flags)
    tokenizer = transformers.AutoTokenizer.from_pretrained(asker)
    base = transformers.AutoModelForCausalLM.from_pretrained(asker)
    critic = peft.PeftModel.from_pretrained(base, run / "critic").get_base_model().model
    system = json.loads((run / "episodes.jsonl").read_text().split("\n")[0])["system"]
    for tree in trees(tmp_path / "next"):
        root = tree["nodes"][0]
        chat = [
            {"role": "system", "content": system},
            {"role": "user", "content": root["observation"]},
        ]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        with torch.no_grad():
            hidden = critic(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, -3:]
        want = (hidden @ head["value_head.weight"].T + head["value_head.bias"]).mean().item()
        assert abs(want) > 0.01
        assert root["value"] == pytest.approx(want, abs=1e-4)


def test_a_slow_and_failing_patient_gives_the_same_run_in_any_order(asker, tmp_path):
    def patient(seed):
        delays = random.Random(seed)

        def script(request, _):
            time.sleep(delays.uniform(0, 0.01))
            question = request["messages"][-1]["content"]
            return completion("" if request["seed"] % 5 == 0 else f"No. {len(question) % 3}")

        return script

    for name, concurrency in (("a", 64), ("b", 3)):
        with serve(patient(name)) as server:
            flags = ["--patient.model", f"{server.url}#p", "--concurrency", concurrency]
            train(tmp_path / name, asker, *flags, "--steps", 2, "--critic.solo-steps", 0)
    got, want = (trees(tmp_path / name) for name in "ab")
    for node in (node for tree in got + want for node in tree["nodes"] if "failure" in node):
        assert node["fate"] == "dropped"
        node["failure"] = ""  # it names the port
    assert got == want
    assert all(line["failed"] for line in harness.metrics(tmp_path / "a"))
    for name in ("adapter", "critic"):
        a, b = (tmp_path / n / name / "adapter_model.safetensors" for n in "ab")
        assert a.read_bytes() == b.read_bytes()


@pytest.mark.parametrize("method", ["ppo", "atpo"])
def test_ranks_agree_over_steps_mini_batches_and_statistics(method, asker, tmp_path):
    flags = ["train", "--method", method, "--model", asker, *dialogues.GENERATED, *SMALL]
    flags += ["--steps", 3, "--mini-batches", 2, "--critic.solo-steps", 1, "--lr", 1e-5]
    flags += ["--critic.lr", 1e-4, "--group-size", 2]
    for ranks in (1, 2):
        mpi.run(ranks, *flags, "--out", tmp_path / str(ranks))
    two, one = tmp_path / "2", tmp_path / "1"
    assert harness.played(two) == harness.played(one)
    for group in ("actor", "critic", "critic_head"):
        name = f"{group}.moment1.safetensors"
        assert distance(checkpoint(two, 3) / name, checkpoint(one, 3) / name) < 1e-3


def test_a_budget_of_sampled_tokens_ends_a_run_and_survives_a_resume(asker, tmp_path):
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    train(whole, asker, "--sampled-tokens", 2500, "--schedule", "linear", method="treepo")
    lines = harness.metrics(whole)
    sampled = [line["tokens_sampled"] for line in lines]
    assert sum(sampled[:-1]) < 2500 <= sum(sampled)
    assert lines[-1]["lr"] < lines[0]["lr"] / 2
    train(halves, asker, "--steps", 1, "--schedule", "linear", method="treepo")
    done = harness.run("train", "--resume", "--out", halves, "--sampled-tokens", 2500)
    assert "warning" not in done.stderr
    assert harness.metrics(halves)[-1]["loss"] == lines[-1]["loss"]
    assert trees(halves) == trees(whole)
    done = harness.run("train", "--resume", "--out", halves, "--sampled-tokens", 10)
    assert "raise --sampled-tokens" in done.stderr


@pytest.mark.parametrize("env", ["locks:2", "babyai:GoToLocal"])
def test_trees_grow_in_other_environments_and_value_what_is_cut_off(env, tiny, tmp_path):
    flags = ["--env", env, "--system", "", "--max-turns", 2, "--steps", 2, "--window", 0]
    flags += ["--critic.bootstrap"]
    train(tmp_path / "run", tiny, *flags, "--max-new-tokens", 2, "--babyai.text", "terse")
    ends = [n for tree in trees(tmp_path / "run") for n in tree["nodes"] if "end" in n]
    assert ends
    assert all(node["end"] == "turn_limit" and "value" in node for node in ends)


HUNT = """
import espalier

class Hunt(espalier.Copyable):
    def reset(self, task):
        return espalier.Opening("Sore head.")

    def step(self, action):
        return espalier.Step("No.", float("?" in action), done="?" in action)
"""


@pytest.mark.parametrize("method", ["ppo", "atpo", "treepo"])
def test_each_learns_a_task_that_is_lost_at_the_turn_cap(method, asker, tmp_path):
    (tmp_path / "hunt.py").write_text(HUNT)
    flags = ["--env", f"python:{tmp_path / 'hunt.py'}:Hunt", "--max-turns", 2, "--steps", 24]
    flags += ["--batch-size", 8, "--critic.lr", 3e-3, "--lr", 3e-3, "--tree.leaves", 8]
    train(tmp_path / "run", asker, *flags, "--atpo.threshold", 0.1, method=method)
    rewards = [line["reward"] for line in harness.metrics(tmp_path / "run")]
    assert statistics.mean(rewards[-5:]) > statistics.mean(rewards[:5]) + 0.5


def test_the_actor_s_schedule_starts_when_it_does(asker, tmp_path):
    flags = ["--critic.solo-steps", 2, "--warmup", 2, "--schedule", "linear", "--steps", 6]
    train(tmp_path / "run", asker, *flags)
    rates = [line["lr"] for line in harness.metrics(tmp_path / "run")]
    assert rates == pytest.approx([0, 0, 5e-4, 1e-3, 1e-3, 5e-4])


def test_a_run_stands_for_its_critic_and_a_checkpoint_is_refused(run, asker, tmp_path):
    def first(name, critic):
        said = train(tmp_path / name, asker, "--steps", 1, "--critic.model", critic).stderr
        return harness.metrics(tmp_path / name)[0]["value"], "has no value head" in said

    assert first("a", run) == first("b", run / "critic")
    assert (first("c", run)[1], first("d", run / "adapter")[1]) == (False, True)
    done = train(tmp_path / "e", asker, "--critic.model", checkpoint(run, 5), status=2)
    assert "name its run" in done.stderr


@pytest.mark.parametrize(
    ("method", "flags", "status", "words"),
    [
        ("treepo", [], 0, "do nothing without --treepo.critic"),
        ("treepo", ["--tree.candidates", 1], 2, "raise --tree.candidates"),
        ("ppo", ["--ppo.gae", "token", "--critic.positions", 4], 0, "positions has no effect"),
        ("ppo", ["--group-size", 1, "--resample-rounds", 1], 2, "discard every group"),
        ("ppo", ["--critic.lr", 1e6, "--critic.weight-decay", 99, "--steps", 9], 1, "--critic.lr"),
    ],
)
def test_settings_that_teach_nothing_are_named(method, flags, status, words, asker, tmp_path):
    flags = ["--steps", 1, "--save-every", 1, *flags]
    assert words in train(tmp_path / "run", asker, *flags, method=method, status=status).stderr


@pytest.mark.parametrize(
    "env", ["dialogue:generated", "mix:dialogue:generated + dialogue:generated"]
)
def test_a_forfeit_is_an_ending(env, asker, tmp_path):
    flags = ["--env", env, "--critic.bootstrap", "--max-context", 48, "--steps", 1]
    train(tmp_path / "run", asker, *flags)
    ends = [
        n for t in trees(tmp_path / "run") for n in t["nodes"] if n.get("end") == "context_full"
    ]
    assert ends
    assert all(node["reward"] == -1 and "value" not in node for node in ends)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--ratio", "sequence"], "does not work with --ratio sequence"),
        (["--tree.leaves", 3], "raise --tree.leaves"),
        (["--thinker.scripted"], "does not work with a thinker"),
        (["--critic.model", "TINY"], "same vocabulary"),
        (["--critic.model", "./none"], "the critic"),
    ],
)
def test_refusals(flags, words, asker, tiny, tmp_path):
    flags = [tiny if flag == "TINY" else flag for flag in flags]
    assert words in train(tmp_path / "run", asker, *flags, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_a_run_whose_branches_all_fail_stops_with_the_cause(tiny, tmp_path):
    message = train(tmp_path / "run", tiny, *harness.worker("nan", 1), status=1).stderr
    assert "episodes failed; the first" in message


def test_resuming_needs_the_critic_s_start(tiny, tmp_path):
    critic = shutil.copytree(methods.judging(tiny)[1], tmp_path / "critic")
    train(
        tmp_path / "run", tiny, *methods.PLAY, "--critic.model", critic, "--steps", 1, method="ppo"
    )
    (critic / "value_head.safetensors").unlink()
    done = harness.run("train", "--resume", "--out", tmp_path / "run", "--steps", 2, status=2)
    assert "the model that the critic started from has changed" in done.stderr


def test_the_recipe_and_its_baselines_run_when_cut_short(tmp_path):
    short = {"tokens": 1, "split": "dev"}
    own = harness.run_recipe("atpo.yaml", tmp_path / "own", short | {"play.episodes": 4000})
    assert own["after"]["valid_answers"] > 0.5
    short["start"] = tmp_path / "own" / "clone"
    others = harness.run_recipe("atpo-baselines.yaml", tmp_path / "others", short)
    for name in ("treepo", "ppo_turn", "ppo_token", "grpo"):
        assert others[name]["steps"] == 1
        assert others[f"after_{name}"]["dialogues"] == own["after"]["dialogues"] == 512


def test_the_full_size_recipe_runs_at_a_tiny_size(asker, tmp_path):
    data = tmp_path / "atpo"
    data.mkdir()
    recipe = harness.ROOT / "recipes" / "atpo-qwen3.yaml"
    for name in re.findall(r"atpo/(\w+_dataset.jsonl)", recipe.read_text()):
        harness.write_records(data / name, [dialogues.case(i) for i in range(2)])
    chat = [{"role": "user", "content": "Why?"}]
    chat += [{"role": "assistant", "think": "So.", "content": "Final Answer: B"}]
    harness.write_records(data / "sft_training_data.jsonl", [{"message": chat}])
    small = {"model": asker, "patient": asker, "data": tmp_path, "atpo.tree.leaves": 4}
    small |= {"atpo.critic.solo_steps": 1}
    for stage in ("before", "atpo", "after"):
        small |= {f"{stage}.max_new_tokens": 2, f"{stage}.dialogue.turns": 2}
    summary = harness.run_recipe(recipe.name, tmp_path / "out", small)
    assert summary["atpo"]["steps"] == 2
    assert summary["after"]["dialogues"] == 6


def test_the_recipe_s_template_renders_qwen_s_format_and_keeps_thoughts(smollm2):
    tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(smollm2)
    chat = [{"role": "system", "content": "Ask."}, {"role": "user", "content": "Hi"}]
    chat += [{"role": "assistant", "content": "<think>so</think>Question: a?"}, chat[1]]
    template = harness.ROOT / "recipes" / "chatml.jinja"
    (ours,) = harness.score(smollm2, [{"messages": chat}], "--chat-template", template)
    assert tokenizer.decode(ours["ids"]) == tokenizer.apply_chat_template(chat, tokenize=False)


def test_a_real_model_takes_a_step_on_a_real_case_with_a_model_as_the_patient(smollm2, tmp_path):
    flags = ["--env", f"dialogue:{harness.shared_data('atpo/mediq_dev_atpo_layout.jsonl')}"]
    flags += ["--system", "", "--dialogue.turns", 2]
    harness.run("collect", "--expert", *flags, "--episodes", 6, "--out", tmp_path / "form.jsonl")
    sft = ["--model", smollm2, "--data", tmp_path / "form.jsonl", "--batch-size", 1, "--lr", 2e-3]
    harness.run("train", "--method", "sft", *sft, "--out", tmp_path / "start")
    flags += ["--patient.model", smollm2, "--patient.max-new-tokens", 6, "--temperature", 0.3]
    flags += ["--steps", 1, "--batch-size", 1, "--critic.solo-steps", 0, "--atpo.threshold", -9]
    train(tmp_path / "run", tmp_path / "start", *flags, "--tree.leaves", 4)
    (line,) = harness.metrics(tmp_path / "run")
    assert (line["failed"], line["episodes"]) == (0, 4)
    assert line["grad_norm"] > 0 and line["critic_grad_norm"] > 0
    episodes = harness.json_lines((tmp_path / "run" / "episodes.jsonl").read_text())
    assert any("move" in episode["turns"][0] for episode in episodes)
