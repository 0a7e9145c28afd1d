"""MADPO and MARLHF: where pairs come from, what is learned of them, and their rounds."""

import json
import math

import pytest
from support import harness, mpi, teams
from support.harness import checkpoint, distance
from support.mock_endpoint import completion, error, serve

SMALL = ["--preference-tasks", 3, "--preference-num-candidates", 3, "--batch-size", 4]
MODE = "--comparator-generation-mode"


@pytest.fixture
def train(tiny, tmp_path):
    def run(*flags, method="madpo", out="run", status=0):
        source = [] if "--data" in flags else [*teams.HUNT, *SMALL]
        command = ["train", "--method", method, "--model", teams.hunter(tiny), *source]
        done = harness.run(*command, "--out", tmp_path / out, *flags, status=status)
        run.said = done.stderr
        return tmp_path / out

    return run


def against(server, mode="centralized"):
    api = ["--comparator-policy", "api", "--comparator-api-url", f"{server.url}/chat/completions"]
    return ["--num-iterations", 1, *api, "--comparator.endpoint.retries", 0, MODE, mode]


@pytest.mark.parametrize(
    ("mode", "calls"),
    [
        ("decentralized", 6),
        ("centralized", 3),
        ("pipeline", 6),
        ("centralized_sequential", 6),
        ("discussion", 12),
    ],
)
def test_each_mode_makes_its_calls_and_no_prompt_holds_another_candidate(train, mode, calls):
    def marked(request, _):
        mark = f"mark{request['seed']}"
        return completion(f"<agent_0>{mark}</agent_0><agent_1>{mark}</agent_1>")

    with serve(marked) as server:
        train(*against(server, mode), "--preference-tasks", 1, status=2)  # all are ties
    assert len(server.requests) == calls
    marks = [f"mark{request['seed']}" for request in server.requests]
    seen = [{m for m in marks if m in teams.asked(request)} for request in server.requests]
    chains = {frozenset(s) for s in seen if s}
    assert len(chains) == (0 if mode.endswith("alized") else 3)
    assert sum(map(len, chains)) == len(set().union(*chains))
    budgets = {
        request.get("max_tokens") or request["max_completion_tokens"] for request in server.requests
    }
    assert budgets == {2 * (4 + 16) if mode == "centralized" else 4}


@pytest.mark.parametrize("method", ["madpo", "marlhf"])
@pytest.mark.parametrize("mode", ["centralized", "pipeline", "discussion"])
def test_the_coordinators_prompt_and_tags_never_enter_a_loss(train, mode, method, tmp_path):
    """A run on the bare texts, which has never seen them, takes the same step."""
    flags = ["--steps", 1, "--batch-size", 99, "--reward.batch-size", 99, "--reward.held-out", 0]
    with serve(teams.stag_hunter) as server:
        run = train(*against(server, mode), *flags, method=method)
    pairs = teams.shard(run)
    assert len(pairs) == 9
    assert "agent" not in json.dumps(pairs)
    bare = [
        {"prompts": [side["observation"] for side in pair["chosen"]["turns"][0]["roles"]]}
        | {key: teams.replies(pair[key]) for key in ("chosen", "rejected")}
        for pair in pairs
    ]
    assert all(prompt.startswith("Tracks:") for pair in bare for prompt in pair["prompts"])
    sampled = [side for pair in pairs for side in pair["rejected"]["turns"][0]["roles"]]
    assert all(len(turn["ids"]) == 3 for turn in sampled)
    data = harness.write_records(tmp_path / "bare.jsonl", bare)
    plain = train("--data", data, "--system", "", *flags, method=method, out="plain")
    name = f"{'agent_1' if method == 'madpo' else 'reward'}.moment1.safetensors"
    assert distance(checkpoint(run, 1) / name, checkpoint(plain, 1) / name) < 1e-4


def test_fault_6_errors_and_unparsable_replies_are_counted_and_never_learned(train):
    def unreliable(request, handler):
        failures = [error(500), completion("<agent_0>well net</agent_0><agent_1>cut")]
        kind = request["seed"] % 3
        return failures[kind] if kind < 2 else teams.stag_hunter(request, handler)

    with serve(unreliable) as server:
        flags = [*against(server), "--preference-tasks", 8]
        run = train(*flags)
        kinds = [[r["seed"] % 3 for r in server.requests].count(kind) for kind in range(3)]
        said = train.said
        kept = train(
            *flags, "--comparator-parse-failure", "empty", "--preference-tasks", 40, out="kept"
        )
    first = harness.metrics(run)[0]
    assert [first["comparator_failed"], first["comparator_misread"], first["pairs"]] == kinds
    assert first["comparator_unparsed"] == pytest.approx(kinds[1] / (kinds[1] + kinds[2]))
    assert "candidates failed" in said
    assert "lack a role's part" in said
    assert {pair["chosen_score"] for pair in teams.shard(run)} == {1}
    assert ["well net", ""] in [teams.replies(pair["rejected"]) for pair in teams.shard(kept)]


@pytest.mark.parametrize("method", ["madpo", "marlhf"])
def test_a_round_with_no_pairs_says_so_and_changes_nothing(train, method):
    with serve(lambda *_: error(400)) as server:
        run = train(*against(server), "--num-iterations", 2, method=method, status=2)
    assert "round 1 has no pairs" in train.said
    assert "nothing was learned" in train.said
    assert not (run / "adapter").exists()
    updates = json.loads((checkpoint(run, 2) / "state.json").read_text())["updates"]
    assert set(updates.values()) == {0}
    train("--temperature", 0, method=method, out="once", status=2)
    assert "there are no pairs" in train.said


def test_fault_2_an_empty_reply_has_a_gradient(train, tmp_path):
    pair = {"prompts": ["a", "b"], "chosen": ["well net", "x"], "rejected": ["", "x"]}
    (line,) = harness.metrics(train("--data", harness.write_records(tmp_path / "p.jsonl", [pair])))
    assert line["length_chosen"] - line["length_rejected"] == 2
    assert line["logp_rejected"] < 0


@pytest.mark.parametrize(
    ("mode", "reply"),
    [
        ("decentralized", completion(None, "length")),
        ("decentralized", completion("<think>well net", "length")),
        ("centralized", completion("<agent_0>...</agent_0><agent_1> ... </agent_1>")),
        ("centralized", completion("<think><agent_0>a</agent_0><agent_1>b</agent_1>", "length")),
        ("pipeline", completion("<agent_0>...</agent_0>")),
    ],
)
def test_fault_2_what_is_no_answer_is_left_out_or_learned_as_an_empty_one(train, mode, reply):
    with serve(lambda *_: reply) as server:
        flags = [*against(server, mode), "--preference-tasks", 16]
        train(*flags, status=2)
        assert "48 of the comparator's 48 candidates lack a role's part" in train.said
        kept = train(*flags, "--comparator-parse-failure", "empty", out="kept")
    assert harness.metrics(kept)[0]["logp_rejected"] < -1


@pytest.mark.parametrize("mode", ["decentralized", "centralized", "pipeline", "discussion"])
def test_a_thought_is_no_part_of_the_answer(mode):
    def thoughtful(request, handler):
        assert "think>" not in teams.asked(request)
        answer = teams.stag_hunter(request, handler)[1]["choices"][0]["message"]["content"]
        return completion(f"<think><agent_0>a</agent_0><agent_1>b</agent_1></think>\n{answer}")

    def played(script):
        with serve(script) as server:
            flags = ["--model", server.url, "--strategy", mode, "--episodes", 3, "--json"]
            result = json.loads(harness.run("eval", *teams.HUNT, *flags).stdout)
        return result["success"], result["rejected"]

    assert played(thoughtful) == played(teams.stag_hunter)


def test_candidates_that_do_not_fit_are_counted(train, tiny):
    flags = ["--comparator-policy", "model", "--comparator.model", teams.hunter(tiny)]
    run = train("--num-iterations", 1, *flags, "--comparator.max-context", 8, status=2)
    assert "9 of the comparator's 9 candidates do not fit" in train.said
    (line,) = harness.metrics(run)
    assert (line["candidates_too_long"], line["comparator_reward"]) == (9, None)


def test_the_reference_is_subtracted_and_a_frozen_role_adds_nothing(train, tmp_path):
    data = ["--data", harness.write_records(tmp_path / "p.jsonl", teams.PAIRS), "--batch-size", 9]

    def margins(*flags):
        run = train(
            *data, "--epochs", 2, "--lr", 1e-3, *flags, out="_".join(map(str, flags)) or "x"
        )
        return [line["margin"] for line in harness.metrics(run)]

    both = margins()
    alone = [margins("--frozen-agents", role)[0] for role in (0, 1)]
    assert sum(alone) == pytest.approx(both[0], abs=1e-5)
    for reference in ("initial", "round"):
        first, second = margins("--dpo-reference", reference)
        assert first == pytest.approx(0, abs=1e-6)
        assert second > 1e-3


def test_fault_5_history_is_the_team_of_k_rounds_ago(train, tiny):
    flags = ["--num-iterations", 4, "--lr", 0.02, "--keep-checkpoints", 99, "--save-every", 1]
    flags += ["--preference-tasks", 12, "--batch-size", 99]
    history = ["--comparator-policy", "history", "--comparator-history-k", 2]
    run = train(*flags, *history)
    model = ["--comparator-policy", "model", "--comparator-model-name"]
    start = train(*flags, *model, teams.hunter(tiny), out="start")
    assert [teams.shard(run, n) == teams.shard(start, n) for n in range(4)] == [True] * 3 + [False]

    def written(folder):
        sides = (
            p["chosen" if p["winner"] == "comparator" else "rejected"]
            for p in teams.shard(folder, 3)
        )
        return {json.dumps([e["task"], teams.replies(e)]) for e in sides}

    later = train(*flags, *model, checkpoint(run, 1), out="later")
    assert written(run) & written(later)


def test_a_judge_orders_the_candidates_and_one_without_a_score_is_left_out(train):
    def judge(request, _):
        text = teams.asked(request)
        return completion("Hm." if " bow" in text else f"Fine. Score: {text.count(' net')}")

    with serve(judge) as server:
        run = train("--judge.model", server.url, "--preference-num-candidates", 8)
    pairs = teams.shard(run)
    assert pairs
    for key, pair in ((key, pair) for key in ("chosen", "rejected") for pair in pairs):
        text = " ".join(teams.replies(pair[key]))
        assert pair[f"{key}_score"] == text.count(" net")
        assert " bow" not in text
    unclear = sum(" bow" in teams.asked(request) for request in server.requests)
    assert harness.metrics(run)[0]["unscored"] == unclear > 0


def test_with_one_role_it_is_reward_modelling_and_rlhf(train, tmp_path):
    words = ["ford", "mill", "dock", "barn", "well", "hill", "cave", "pond"]
    pairs = [
        {"prompt": f"Tracks: stag {a}", "chosen": f"{b} net", "rejected": f"{b} bow"}
        for a in words
        for b in words
    ]
    data = ["--data", harness.write_records(tmp_path / "p.jsonl", pairs), "--reward.lr", 0.01]
    run = train(*data, "--eval-data", data[1], method="marlhf")
    last = harness.metrics(run)[-1]
    assert (last["held_out_accuracy"], last["grad_norm"]) == pytest.approx((1, 0))
    assert last["eval_loss"] < 0.1
    assert (run / "reward" / "value_head.safetensors").exists()

    asks = [{"prompt": f"Tracks: stag {word}", "answer": "?"} for word in words]
    env = ["--env", f"qa:{harness.write_records(tmp_path / 'q.jsonl', asks)}", "--system", ""]
    # Small groups may settle on a reply before any of them tries the net.
    flags = [*env, "--max-new-tokens", 4, "--epochs", 20, "--lr", 0.01, "--group-size", 32]
    lines = harness.metrics(train(*data, *flags, method="marlhf", out="rlhf"))[-20:]
    assert lines[-1]["learned_reward"] > lines[0]["learned_reward"] + 1
    assert {line["reward"] for line in lines} == {0}

    again = train(*flags, "--reward.epochs", 0, "--reward.model", run, method="marlhf", out="again")
    assert not (again / "pairs").exists()
    learned = [line["learned_reward"] for line in harness.metrics(again)]
    assert learned[-1] > learned[0] + 1
    head = "reward/value_head.safetensors"
    assert (again / head).read_bytes() == (run / head).read_bytes()


def test_one_players_pairs_may_be_chats(train, tmp_path):
    def says(*texts):
        return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]

    def margin(name, **pair):
        data = harness.write_records(tmp_path / f"{name}.jsonl", [pair])
        return harness.metrics(train("--data", data, out=name))[0]["margin"]

    plain = margin("plain", prompt="go", chosen="well net", rejected="mill")
    assert margin("asked", prompt=says("go"), chosen="well net", rejected="mill") == plain
    assert margin("whole", chosen=says("go", "well net"), rejected=says("go", "mill")) == plain
    later = margin("later", prompt=says("hm", "a", "go"), chosen="well net", rejected="mill")
    assert later != plain


def test_fault_11_the_reward_model_loses_prompts_and_never_replies(train, tmp_path):
    pairs = [
        {
            "prompts": ["well " * 300] * 2,
            "chosen": ["a", "mill net"],
            "rejected": ["a", "mill bow"],
        },
        {"prompts": ["a", "b"], "chosen": ["a", "well " * 300], "rejected": ["a", "b"]},
    ]
    data = ["--data", harness.write_records(tmp_path / "p.jsonl", pairs), "--reward.held-out", 0]
    (line,) = harness.metrics(train(*data, "--reward-max-length", 80, method="marlhf"))
    assert line["pairs_too_long"] == 1
    assert line["reward_loss"] != pytest.approx(math.log(2), abs=1e-6)


def test_a_frozen_backbone_and_a_new_reward_model_in_each_round(train):
    flags = ["--num-iterations", 2, "--preference-tasks", 8, "--reward.batch-size", 99]
    run = train(*flags, "--reward-freeze-backbone", method="marlhf")
    last = checkpoint(run, len(harness.metrics(run)))
    updates = json.loads((last / "state.json").read_text())["updates"]
    assert updates == {"actor": 8, "agent_1": 8, "reward": 0, "reward_head": 2}


ROUNDS = {
    "madpo": [
        *["--comparator-policy", "history", "--dpo-reference", "round", "--epochs", 2],
        *["--preference-replay-mode", "lambda_decay", "--schedule", "cosine"],
    ],
    "marlhf": [
        *["--rl-algorithm", "maac", "--preference-scoring-reward", "reward_model", "--epochs", 1],
        *[
            "--preference-replay-mode",
            "all_history",
            "--reward.batch-size",
            8,
            "--reward.epochs",
            1,
        ],
    ],
}


def outcome(run):
    files = [p for p in sorted(run.glob("*/*")) if p.suffix in (".safetensors", ".jsonl")]
    lines = [{k: v for k, v in m.items() if "seconds" not in k} for m in harness.metrics(run)]
    return [path.read_bytes() for path in files], lines


@pytest.mark.parametrize("method", ROUNDS)
def test_an_iterative_run_resumes_exactly_after_any_step(train, method):
    flags = ["--num-iterations", 3, "--preference-tasks", 6, "--lr", 3e-3, *ROUNDS[method]]
    whole = train(*flags, method=method, out="whole")
    lines = harness.metrics(whole)
    assert {line["round"] for line in lines} == {0, 1, 2}
    run = train(*flags, "--steps", 1, method=method)
    assert "ignored" not in train.said
    for step in range(2, len(lines) + 1):
        harness.run("train", "--resume", "--out", run, "--steps", step)
    assert outcome(run) == outcome(whole)
    for change, words in (("--epochs", "began with --epochs"), ("--num-iterations", "3 rounds")):
        train(*flags, "--resume", change, 5 if "epochs" in change else 2, method=method, status=2)
        assert words in train.said

    (run / "pairs" / "round-0001.jsonl").write_text("{}\n")
    train(*flags, "--resume", method=method, status=2)
    assert "round-0001.jsonl has 1 pairs" in train.said


def test_a_finished_run_may_get_more_rounds(train):
    whole = train("--num-iterations", 3, "--preference-tasks", 8, out="whole")
    run = train("--num-iterations", 2, "--preference-tasks", 8)
    harness.run("train", "--resume", "--out", run, "--num-iterations", 3)
    assert outcome(run) == outcome(whole)


@pytest.mark.parametrize("method", ROUNDS)
def test_rounds_agree_on_three_ranks(method, tiny, tmp_path):
    flags = ["train", "--method", method, "--model", teams.hunter(tiny), *teams.HUNT, *SMALL]
    flags += ["--num-iterations", 2, "--preference-tasks", 6, *ROUNDS[method]]
    for ranks in (1, 3):
        mpi.run(ranks, *flags, "--out", tmp_path / str(ranks))
    name = "agent_1/adapter_model.safetensors"
    assert distance(tmp_path / "3" / name, tmp_path / "1" / name) < 1e-3
    assert teams.shard(tmp_path / "3") == teams.shard(tmp_path / "1")


def test_whole_episodes_of_several_turns_are_compared(train, tmp_path):
    run = train(*teams.lengths(tmp_path), "--steps", 1, "--batch-size", 99)
    pairs = teams.shard(run)
    assert all(p["chosen_score"] == sum(t["reward"] for t in p["chosen"]["turns"]) for p in pairs)
    ids = [side["ids"] for p in pairs for t in p["chosen"]["turns"] for side in t["roles"]]
    assert len(ids) == 4 * len(pairs)
    assert harness.metrics(run)[0]["length_chosen"] == pytest.approx(
        sum(map(len, ids)) / len(pairs)
    )


def test_the_four_modes_are_baselines_of_an_evaluation():
    with serve(teams.stag_hunter) as server:
        modes = "decentralized,centralized,pipeline,discussion"
        flags = ["--model", server.url, "--strategy", modes, "--episodes", 4, "--json"]
        result = json.loads(harness.run("eval", *teams.HUNT, *flags).stdout)
    assert [row["success"] for row in result["strategies"]] == [0, 1, 1, 1]


ONE = ["--num-iterations", 1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (
            [*ONE, MODE, "centralized", "--comparator-centralized-agent-index", 2],
            "roles are 0 to 1",
        ),
        ([*ONE, "--comparator-centralized-agent-index", 1], f"only for {MODE} centralized"),
        ([*ONE, MODE, "pipeline", "--comparator-order", "1"], "names 1 of the 2 roles"),
        ([*ONE, "--comparator-history-k", 2], "only for --comparator-policy history"),
        ([*ONE, "--comparator-policy", "model"], "needs either --comparator-model-name"),
        ([*ONE, "--comparator-policy", "api"], "needs --comparator-api-url"),
        ([*ONE, "--preference-replay-k", 2], "only for --preference-replay-mode nearest_k"),
        ([*ONE, "--preference-replay-lambda", 2], "--preference-replay-lambda"),
        ([*ONE, "--collaboration-mode", "centralized", MODE, "pipeline"], "compared with another"),
        ([*ONE, "--comparator-api-timeout", 5], "only for --comparator-policy model or api"),
        (["--pair-selection", "all", "--preference-pairs-per-sample", 1], "other than all"),
        ([MODE, "centralized"], "only for --num-iterations"),
        (["--pair-selection", "comparator_reward"], "needs a comparator"),
        (["--judge.instruction", "Be kind."], "need --judge.model"),
    ],
)
def test_a_key_out_of_place_gets_a_plain_message(train, flags, words):
    assert not train(*flags, status=2).exists()
    assert words in train.said


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"chosen": ["a"]}, '2 prompts but 1 replies in "chosen"'),
        ({"rejected": ["a", 1]}, 'needs "rejected"'),
        ({"prompts": ["a"], "chosen": ["a"], "rejected": ["b"]}, "1 roles, but the team has 2"),
        ({"version": 2}, "newer Espalier"),
    ],
)
def test_a_bad_pair_is_named_before_anything_is_written(train, change, words, tmp_path):
    data = harness.write_records(tmp_path / "p.jsonl", [teams.PAIRS[0], teams.PAIRS[1] | change])
    assert not train("--data", data, status=2).exists()
    assert "line 2" in train.said
    assert words in train.said
