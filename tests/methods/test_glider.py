"""GLIDER's three methods as a user runs them."""

import itertools
import json
import math
import shutil

import pytest
from support import harness, levels, mpi
from support.harness import checkpoint, distance
from support.levels import EPISODES, SHORT, episode
from support.mock_endpoint import completion, serve


def train(out, model, data, *flags, method="glider", status=0):
    command = ["train", "--method", method, "--model", model, "--data", data, "--out", out]
    done = harness.run(*command, *flags, status=status)
    return done.stderr if status else harness.metrics(out)


def gradient(run, group="actor"):
    return checkpoint(run, 1) / f"{group}.moment1.safetensors"


ONE_STEP = ["--steps", 1, "--max-grad-norm", 0, "--critic.max-grad-norm", 0]


class Reference:
    """The page's formulas in torch, on the rows of a high and a low file in the plain layout."""

    def __init__(self, run):
        self.torch = torch = pytest.importorskip("torch")
        transformers = pytest.importorskip("transformers")
        self.model = transformers.AutoModelForCausalLM.from_pretrained(run / "model")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(run / "model")
        self.load = pytest.importorskip("safetensors.torch").load_file
        dim, nn = self.model.config.hidden_size, torch.nn

        def head():
            hidden = [nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, dim), nn.ReLU()]
            return nn.Sequential(*hidden, nn.Linear(dim, 1))

        self.heads = nn.ModuleDict({"q": head(), "v": head()})
        self.heads.load_state_dict(self.load(run / "heads.safetensors"))

    def loss(self, header, seen, outputs, rewards, done, form):
        torch, ids, spans = self.torch, self.tokenizer(header).input_ids, []
        for observation, output in itertools.zip_longest(seen, outputs):
            ids += self.tokenizer(observation, add_special_tokens=False).input_ids
            spans.append([len(ids)])
            if output is not None:
                ids += self.tokenizer(output, add_special_tokens=False).input_ids
                ids.append(self.tokenizer.eos_token_id)
                spans[-1].append(len(ids))
        result = self.model(torch.tensor([ids]), output_hidden_states=True)
        logp = result.logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        means = torch.stack([logp[first - 1 : end - 1].mean() for first, end in spans[:-1]])
        if form == "clone":
            return -means.mean(), 0
        hidden = result.hidden_states[-1][0].detach()
        q = self.heads["q"](hidden[[end - 1 for _, end in spans[:-1]]])[:, 0]
        v = self.heads["v"](hidden[[span[0] - 1 for span in spans]])[:, 0]
        going = 1 - torch.tensor(done).float()
        if form == "released":
            y = torch.tensor(rewards) + 0.9 * going * torch.cat([q[1:], q[:1] * 0]).detach()
            known = torch.tensor([1.0] * (len(done) - 1) + [done[-1]])
            return -(q.detach().clamp(min=0) * means).mean(), (known * (q - y) ** 2).mean()
        y = torch.tensor(rewards) + 0.9 * going * v[1:].detach()
        u = q.detach() - v[:-1]
        critic = ((q - y) ** 2).mean() + (torch.where(u > 0, 0.8, 0.2) * u**2).mean()
        return -((u.detach() / 0.3).exp().clamp(max=20) * means).mean(), critic

    def check(self, module, path):
        named = dict(module.named_parameters())
        got = self.load(path)
        miss = sum(((got[name] * 10 - named[name].grad) ** 2).sum() for name in got)
        assert miss.sqrt() < 1e-4 * sum((named[name].grad ** 2).sum() for name in got).sqrt()


@pytest.mark.parametrize(
    ("form", "executor"), [("paper", "clone"), ("paper", "rl"), ("released", "clone")]
)
def test_a_step_has_the_losses_and_gradients_of_torch(form, executor, tiny, tmp_path):
    start, files, run = levels.appraised(tiny), tmp_path / "files", tmp_path / "run"
    reference = Reference(start)
    data = levels.data(tmp_path)
    harness.run("convert", "--data", data, "--format", "glider", *SHORT, "--out", files)
    flags = [*ONE_STEP, "--batch-size", 3, "--no-shuffle", "--lora-rank", 0, "--layout", "plain"]
    flags += ["--gamma", 0.9, "--glider.expectile", 0.8, "--glider.lambda", 0.3]
    (line,) = train(run, start, data, *flags, "--glider.form", form, "--glider.executor", executor)
    policy = critic = 0
    for level, keys in [("high", ("task_description", "subtask")), ("low", ("subtask", "action"))]:
        table = json.loads((files / f"{level}_data/expert.json").read_text())
        columns = [table[key] for key in (keys[0], "obs", keys[1], "reward", "done")]
        for row in list(zip(*columns, strict=True))[:3]:
            a, b = reference.loss(*row, "clone" if (level, executor) == ("low", "clone") else form)
            policy, critic = policy + a / 3, critic + b / 3
    (policy + critic).backward()
    assert line["loss"] == pytest.approx(policy.item(), rel=1e-4)
    assert line["q_loss"] + line.get("v_loss", 0) == pytest.approx(critic.item(), rel=1e-4)
    reference.check(reference.model, gradient(run))
    reference.check(reference.heads, gradient(run, "heads"))


@pytest.mark.parametrize("layout", ["chat", "plain"])
def test_fault_1_every_form_of_the_data_gives_the_same_step(layout, tiny, tmp_path):
    start, files, data = levels.appraised(tiny), tmp_path / "files", levels.data(tmp_path)
    numbered = levels.data(tmp_path, [e | {"task": i} for i, e in enumerate(EPISODES)])
    harness.run("convert", "--data", numbered, "--format", "glider", *SHORT, "--out", files)
    theirs = shutil.copytree(files, tmp_path / "theirs") / "high_data/expert.json"
    text = theirs.read_text().replace("action: [", "action:[").replace("']. Current", "'] Current")
    assert text != theirs.read_text()
    theirs.write_text(text)
    flags = [*ONE_STEP, "--layout", layout, "--batch-size", 5]
    sources = [data, files / "episodes", files / "high_data/expert.json", theirs]
    for i, source in enumerate(sources):
        train(tmp_path / str(i), start, source, *flags)
        for group in ("actor", "heads"):
            assert (
                distance(gradient(tmp_path / str(i), group), gradient(tmp_path / "0", group)) == 0
            )
    flags += ["--planner.instruction", "Other.", "--data", sources[2], "--out", tmp_path / "other"]
    said = harness.run("train", "--method", "glider", "--model", start, *flags).stderr
    assert (
        "give its own as --planner.instruction" in said and "--executor.instruction\n" not in said
    )


@pytest.mark.parametrize("strategy", ["hierarchical", "act"])
def test_the_step_does_not_depend_on_how_the_batch_is_cut(strategy, tiny, tmp_path):
    flags = [*ONE_STEP, "--window", 0, "--strategy", strategy, "--batch-size", 4]
    flags += ["--glider.executor", "rl"] * (strategy != "act")
    for tokens in (0, 16):
        train(
            tmp_path / str(tokens),
            levels.appraised(tiny),
            levels.data(tmp_path),
            *flags,
            "--micro-batch-tokens",
            tokens,
        )
    for group in ("actor", "heads"):
        assert distance(gradient(tmp_path / "16", group), gradient(tmp_path / "0", group)) < 1e-5


# From each room, a move's reward and where it leads; None ends the episode.
ROOMS = {
    "red": {"left": (0, "blue"), "drop": (0.3, None)},
    "blue": {"left": (0.1, "grey"), "drop": (0, "red")},
    "grey": {"left": (-0.2, None), "drop": (1, None)},
}
GAMMA, EXPECTILE = 0.8, 0.7


def walks(room, turns):
    for move, (_, after) in ROOMS[room].items():
        for rest in walks(after, turns - 1) if after and turns > 1 else [[]]:
            yield [(room, move), *rest]


WALKS = [walk for room in ROOMS for walk in walks(room, 2)]


def record_of(walk):
    turns = [
        {"observation": room, "reply": move, "reward": ROOMS[room][move][0]} for room, move in walk
    ]
    after = ROOMS[walk[-1][0]][walk[-1][1]][1]
    end = "turn_limit" if after else "terminated"
    return {"goal": "go", "turns": turns, "last_observation": after or "you win.", "end": end}


def solve():
    """Value iteration, in which V is the expectile of Q under the data's own weights."""
    weight = {(room, move): 0 for room in ROOMS for move in ROOMS[room]}
    for walk in WALKS:
        for step in walk:
            weight[step] += 1 / len(walk)
    v = dict.fromkeys(ROOMS, 0.0)
    for _ in range(300):
        q = {
            (r, m): gain + GAMMA * v.get(to, 0) for r in ROOMS for m, (gain, to) in ROOMS[r].items()
        }
        for room in ROOMS:
            own = [(room, move) for move in ROOMS[room]]
            k = {s: weight[s] * (EXPECTILE if q[s] > v[room] else 1 - EXPECTILE) for s in own}
            v[room] = sum(k[s] * q[s] for s in own) / sum(k.values())
    return q, v


def test_q_and_v_reach_the_values_of_dynamic_programming_and_the_policy_follows(tiny, tmp_path):
    data = levels.data(tmp_path, map(record_of, WALKS))
    flags = ["--strategy", "act", "--window", 0, "--lora-rank", 0, "--batch-size", len(WALKS)]
    train(tmp_path / "bc", tiny, data, *flags, "--steps", 60, "--lr", 3e-3, method="glider-bc")
    flags += ["--gamma", GAMMA, "--glider.expectile", EXPECTILE, "--glider.lambda", 0.1]
    heads = [
        "--steps",
        6000,
        "--critic.solo-steps",
        6000,
        "--critic.lr",
        3e-3,
        "--critic.schedule",
        "linear",
    ]
    train(tmp_path / "heads", tmp_path / "bc", data, *flags, *heads, "--save-every", 0)
    q, v = solve()
    for (room, move), want in q.items():
        one = levels.data(tmp_path, [record_of([(room, move)])], "one.jsonl")
        (line,) = train(tmp_path / f"{room}-{move}", tmp_path / "heads", one, *flags, "--steps", 1)
        assert (line["q"], line["v"]) == pytest.approx((want, v[room]), abs=0.003)

    # The heads read states that the policy's steps move, so both must settle together.
    flags += ["--steps", 2000, "--lr", 3e-4, "--schedule", "linear", "--save-every", 0]
    flags += ["--critic.lr", 3e-3, "--critic.schedule", "linear"]
    train(tmp_path / "rl", tmp_path / "heads", data, *flags)
    chats = [{"messages": [{"role": "user", "content": f"go\n{room}"}]} for room in ROOMS]
    asked = ["--data", levels.data(tmp_path, chats, "chats.jsonl"), "--temperature", 0, "--json"]
    said = harness.json_lines(harness.run("generate", "--model", tmp_path / "rl", *asked).stdout)
    assert [s["text"] for s in said] == [max(ROOMS[r], key=lambda m, r=r: q[r, m]) for r in ROOMS]


def test_a_q_that_no_record_could_earn_brings_one_warning(tiny, tmp_path):
    data = levels.data(tmp_path, map(record_of, WALKS))
    flags = ["train", "--method", "glider", "--model", tiny, "--data", data, "--strategy", "act"]

    def warnings(rate):
        more = ["--steps", 12, "--critic.lr", rate, "--out", tmp_path / str(rate)]
        return harness.run(*flags, *more).stderr.count("lower --gamma or --glider.expectile")

    assert (warnings(1e-4), warnings(1)) == (0, 1)


def test_a_step_mixes_its_records_as_asked_and_an_epoch_is_the_larger_level(tiny, tmp_path):
    expert, poor = ([episode((text, (text, 0)))] for text in ("go", "drop the grey key"))
    data, medium = levels.data(tmp_path, expert), levels.data(tmp_path, poor, "medium.jsonl")

    def losses(name, source, *flags, method="glider-bc"):
        flags = ["--lr", 0, "--batch-size", 2, "--steps", 2, *flags]
        return [
            line["loss"] for line in train(tmp_path / name, tiny, source, *flags, method=method)
        ]

    good, bad = losses("a", data)[0], losses("b", medium)[0]
    mixed = losses("c", data, "--medium-data", medium, "--medium-ratio", 0.75)
    assert mixed == pytest.approx([good + bad, good + bad / 2])
    validated = ["--eval-data", levels.data(tmp_path, expert + poor * 2, "held.jsonl")]
    losses("d", data, *validated)
    assert harness.metrics(tmp_path / "d")[-1]["eval_loss"] == pytest.approx((good + 2 * bad) / 3)
    lines = train(
        tmp_path / "e",
        tiny,
        levels.data(tmp_path),
        "--batch-size",
        2,
        "--epochs",
        2,
        method="glider-bc",
    )
    assert len(lines) == 2 * math.ceil(5 / 2)


def test_fault_9_the_targets_move_once_in_each_update(tiny, tmp_path):
    start, run = levels.appraised(tiny), tmp_path / "run"
    train(run, start, levels.data(tmp_path), "--steps", 1, "--critic.lr", 0.01)
    old, new = (harness.floats(r / "heads.safetensors") for r in (start, run))
    target = harness.floats(checkpoint(run, 1) / "target_heads.safetensors")
    assert old != new
    assert list(target) == pytest.approx(
        [0.8 * a + 0.2 * b for a, b in zip(old, new, strict=True)], abs=1e-6
    )


def test_an_overlong_record_is_named_or_loses_whole_turns_and_is_then_cut_off(tiny, tmp_path):
    legs = [("go", ("drop", 0.5))] * 2
    long, short = episode(*legs, ("go " * 300, ("drop", 1))), episode(*legs, end="turn_limit")
    short["last_observation"] = long["turns"][2]["observation"]
    flags = [*ONE_STEP, "--max-context", 256, "--executor.model", tiny]
    start, data = levels.appraised(tiny), levels.data(tmp_path, [EPISODES[0], long])
    said = train(tmp_path / "no", start, data, *flags, status=2)
    assert "episodes.jsonl, line 2: " in said and "do not fit the context of 256" in said
    train(tmp_path / "a", start, data, *flags, "--overlong", "truncate")
    train(tmp_path / "b", start, levels.data(tmp_path, [EPISODES[0], short]), *flags)
    assert distance(gradient(tmp_path / "a", "heads"), gradient(tmp_path / "b", "heads")) == 0


@pytest.mark.parametrize(
    ("method", "change", "flags", "words"),
    [
        ("glider-bc", {"subtasks": []}, [], "line 1: the episode has no sub-tasks"),
        ("glider-bc", {"split": "test"}, [], "line 1: this is a test task"),
        ("glider-bc", {"end": "failed"}, [], "no episode to learn from"),
        ("glider-bc", {"subtasks": [{"turn": 9, "text": ""}]}, [], "line 1: sub-task 1"),
        ("glider-bc", {}, harness.ROOM, "learns from a file"),
        (
            "glider",
            {"planned": True},
            ["--glider.executor", "rl"],
            "give the episodes to espalier cut",
        ),
        ("glider", {}, ["--glider.executor", "rl", "--strategy", "act"], "no executor learns"),
        ("glider", {}, ["--medium-data", "./none.jsonl"], "none.jsonl"),
        ("glider-online", {}, [], "--env is missing"),
        ("glider-online", {}, harness.ROOM, "has no heads.safetensors"),  # fault 10
        ("sft", {"planned": True}, [], "use --method glider-bc"),
    ],
)
def test_refusals(method, change, flags, words, tiny, tmp_path):
    data = levels.data(tmp_path, [EPISODES[0] | change])
    assert words in train(tmp_path / "run", tiny, data, *flags, method=method, status=2)
    assert not (tmp_path / "run").exists()


ONLINE = [*harness.worker("nan", 4), "--max-new-tokens", 12, "--max-turns", 3, "--batch-size", 2]
ONLINE += ["--online.replay", 3, "--online.updates", 2, "--online.episodes", 2, "--no-shuffle"]


def test_online_fills_its_replay_and_then_plays_between_runs_of_updates(tiny, tmp_path):
    run = tmp_path / "run"
    lines = train(
        run,
        levels.appraised(tiny),
        levels.data(tmp_path),
        *ONLINE,
        "--steps",
        9,
        method="glider-online",
    )
    assert [line["step"] for line in lines if "episodes" in line] == [1, 2, 5, 8]
    played = harness.json_lines((run / "episodes.jsonl").read_text())
    sound = [e for e in played if e["end"] != "failed"]
    assert len(played) == 8 > len(sound)
    replay = json.loads((checkpoint(run, 9) / "state.json").read_text())["method"]["replay"]
    assert [(e["task"], e["turns"]) for e in replay] == [
        (e["task"], e["turns"]) for e in sound[-3:]
    ]
    assert lines[2]["tokens_trained"] > 0 == lines[2]["tokens_sampled"]
    assert distance(run / "heads.safetensors", levels.appraised(tiny) / "heads.safetensors") > 0


def test_a_frozen_executor_stays_the_starting_model_in_the_run_and_after(tiny, tmp_path):
    start, run = levels.appraised(tiny), tmp_path / "run"
    flags = [*ONLINE, "--online.freeze-executor", "--online.task", 1, "--temperature", 0]
    train(
        run,
        start,
        levels.data(tmp_path),
        *flags,
        "--steps",
        12,
        "--lr",
        0.3,
        method="glider-online",
    )
    played = harness.json_lines((run / "episodes.jsonl").read_text())
    assert {e["task"] for e in played} == {1}

    def first_turn(*flags):
        with serve(lambda *_: completion("turn")) as planner:
            out = tmp_path / "played.jsonl"
            playing = [
                *harness.ROOM,
                "--episodes",
                1,
                "--max-turns",
                1,
                "--max-new-tokens",
                12,
                *SHORT,
            ]
            harness.run(
                "eval",
                *playing,
                "--strategy",
                "hierarchical",
                "--model",
                planner.url,
                *flags,
                "--out",
                out,
            )
        return harness.json_lines(out.read_text())[0]["turns"][0]["reply"]

    assert first_turn("--executor.model", run) != first_turn("--executor.model", start)
    said = harness.run(
        "eval", "--model", run, *harness.ROOM, "--episodes", 1, "--max-turns", 1
    ).stderr
    assert f'--executor.model "{start}"' in said
    # A planner that has been ruined is never the one who executes.
    assert played[-1]["subtasks"][0]["ids"] != played[0]["subtasks"][0]["ids"]
    assert sum(";" in t["reply"] for t in played[-1]["turns"]) > 0


def test_ranks_agree_online_over_steps(tiny, tmp_path):
    flags = ["train", "--method", "glider-online", "--model", levels.appraised(tiny), *ONLINE]
    flags += ["--data", levels.data(tmp_path), "--steps", 5, "--lr", 1e-5, "--critic.solo-steps", 1]
    for ranks in (1, 2):
        mpi.run(ranks, *flags, "--out", tmp_path / str(ranks))
    two, one = tmp_path / "2", tmp_path / "1"
    assert harness.played(two) == harness.played(one)
    for name in ("actor.moment1", "heads.moment1", "target_heads"):
        a, b = (checkpoint(run, 5) / f"{name}.safetensors" for run in (two, one))
        assert distance(a, b) < 1e-3


@pytest.mark.parametrize("strategy", ["act", "react"])
def test_a_flat_agent_learns_in_its_own_wording(strategy, tiny, tmp_path):
    for played in "act", "react":
        data = tmp_path / f"{played}.jsonl"
        flags = ["--env", "locks:1", "--expert", "--episodes", 2, "--strategy", played]
        harness.run("collect", *flags, "--out", data)
        train(tmp_path / played, tiny, data, *ONE_STEP, "--strategy", strategy, method="glider-bc")
    assert (tmp_path / "act.jsonl").read_text() != (tmp_path / "react.jsonl").read_text()
    assert gradient(tmp_path / "act").read_bytes() == gradient(tmp_path / "react").read_bytes()
