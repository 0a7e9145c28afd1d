"""The thinker's pipeline: cold start, sub-tasks, the filter, training against a frozen actor."""

import json
import re

import pytest
from support import harness, methods, roles
from support.mock_endpoint import error
from support.roles import acts, cast, ladder, text_of, thought, turn_of

ACTING = ["--strategy", "react", "--concurrency", 1]


def read(path):
    return harness.json_lines(path.read_text())


def actions(episode):
    return [turn["action"] for turn in episode["turns"]]


def cut(folder, *played, episodes=1):
    """The sub-tasks of a strong player who plays these."""
    collected, out = folder / "strong.jsonl", folder / "subtasks.jsonl"
    with cast(acts(*played)) as server:
        flags = [*server.actor, *ladder(), *ACTING, "--episodes", episodes]
        harness.run("collect", *flags, "--out", collected)
    harness.run("subtasks", "--data", collected, "--out", out)
    return out


def test_sub_tasks_start_where_progress_rose(tmp_path):
    played = ["a", "b", "up", "up", "c", "d", "up", "win"]
    starts = [record["episode"] for record in read(cut(tmp_path, *played))]
    assert [actions(start) for start in starts] == [played[:n] for n in (0, 3, 4, 7)]
    assert [start["progress"] for start in starts] == [0, 0.25, 0.5, 0.75]


def test_progress_that_is_lost_and_won_again_is_no_rise(tmp_path):
    starts = read(cut(tmp_path, "to 0.5", "to 0.25", "to 0.5", "to 0.5000000001", "win"))
    assert [len(start["episode"]["turns"]) for start in starts] == [0, 1]


def test_the_filter_keeps_medium_and_hard_sub_tasks_with_the_weak_actor_s_steps(tmp_path):
    prefix = ["a", "b", "c", "up"]
    later = [r for r in read(cut(tmp_path, *prefix, "win", episodes=7)) if r["episode"]["turns"]]
    needs = [(3, "up"), (5, "up"), (6, "up"), (15, "up"), (16, "up"), (4, "lose"), (9, "crash")]

    def weak(request):
        steps, last = needs[int(re.search(r"task (\d)", text_of(request))[1])]
        return "Action: " + (last if turn_of(request) + 1 == len(prefix) + steps else "wander")

    flags = ["--data", harness.write_records(tmp_path / "later.jsonl", later), *ladder(), *ACTING]
    with cast(weak) as server:
        done = harness.run("sift", *server.actor, *flags, "--json", "--out", tmp_path / "kept")
    counts = {"easy": 2, "medium": 2, "hard": 1, "ended_early": 1, "failed": 1, "written": 3}
    assert json.loads(done.stdout) == counts
    assert max(map(turn_of, server.requests)) + 1 == len(prefix) + 15
    kept = read(tmp_path / "kept")
    assert [(r["class"], r["steps"]) for r in kept] == [("medium", 10)] * 2 + [("hard", 10)]
    assert all(actions(r["episode"]) == prefix + ["wander"] * 5 for r in kept)
    assert kept[0]["episode"]["last_observation"] == "saw wander"


def test_the_filter_reads_a_reply_as_the_thinker_s_training_will(tmp_path):
    flags = [*ladder(), "--data", cut(tmp_path, "win"), "--json", "--out", tmp_path / "kept"]
    with cast(lambda _: "Action: up\nThat should do it.") as server:
        assert json.loads(harness.run("sift", *server.actor, *flags).stdout)["easy"] == 1


def test_cold_start_data_is_what_the_teacher_was_asked_and_said(tmp_path):
    def teacher(request):
        return "no tags" if "\n3. " in text_of(request) else thought("climb")

    flags = [*ladder(), "--episodes", 40, "--max-turns", 4, "--thinker.every", 1]
    with cast(acts("a", "b", "up", "c"), teacher) as server:
        harness.run("collect", *server.actor, *server.thinker, *flags, "--out", tmp_path / "once")
    asked = {text_of(r) for r in server.requests if r["model"] == "thinker"}
    twice = harness.write_records(tmp_path / "twice.jsonl", read(tmp_path / "once") * 2)

    flags = ["thoughts", "--data", twice, "--dev-share", 0.3, "--out", tmp_path]
    assert "80 were malformed, 0 did not help and 80 repeated" in harness.run(*flags).stdout
    train, dev = read(tmp_path / "train.jsonl"), read(tmp_path / "dev.jsonl")
    prompts = [chat["messages"][0]["content"] for chat in train + dev]
    assert sorted(prompts) == sorted(prompt for prompt in asked if "\n3. " not in prompt)
    assert {chat["messages"][1]["content"] for chat in train + dev} == {thought("climb")}
    assert train and dev and not {c["task"] for c in train} & {c["task"] for c in dev}

    assert "80 did not help" in harness.run(*flags, "--helpful", 1).stdout
    assert all("\n2. b" in c["messages"][0]["content"] for c in read(tmp_path / "train.jsonl"))


def test_the_scripted_teacher_plans_what_makes_progress(tmp_path):
    flags = ["--env", "locks:3", "--expert", "--thinker.scripted", "--thinker.every", 2]
    harness.run("collect", *flags, "--episodes", 5, "--out", tmp_path / "out")
    for episode in read(tmp_path / "out"):
        plans = [t["guidance"].split("Plan: ")[1] for t in episode["thoughts"]]
        assert plans == [", ".join(actions(episode)[i : i + 2]) + "." for i in (2, 4)]


def test_nothing_is_learned_from_test_tasks(tiny, tmp_path):
    flags = ["--env", "locks:4", "--expert", "--thinker.scripted", "--episodes", 2]
    harness.run("eval", *flags, "--out", tmp_path / "test.jsonl")
    refused = harness.run(
        "thoughts", "--data", tmp_path / "test.jsonl", "--out", tmp_path, status=2
    )
    assert "test.jsonl, line 1" in refused.stderr and "test task" in refused.stderr
    harness.run("subtasks", "--data", tmp_path / "test.jsonl", "--out", tmp_path / "cut.jsonl")
    flags = ["--method", "ttexplore", "--model", tiny, *flags[:2], "--data", tmp_path / "cut.jsonl"]
    refused = harness.run("train", *flags, "--out", tmp_path / "run", status=2)
    assert "cut.jsonl, line 1" in refused.stderr and "test task" in refused.stderr


# Training. The small thinker advises "left" or "right", or else forgets the tags.


@pytest.fixture
def stuck(tmp_path):
    """One sub-task at progress 0.25, with nine turns played and ten to go."""
    (_, second) = read(cut(tmp_path, "a", "b", "c", "up", "win"))
    data = harness.write_records(tmp_path / "second.jsonl", [second])
    with cast(acts("wander")) as server:
        flags = [*server.actor, *ladder(), *ACTING, "--data", data]
        harness.run("sift", *flags, "--out", tmp_path / "stuck.jsonl")
    return tmp_path / "stuck.jsonl"


@pytest.fixture
def train(tiny, stuck, tmp_path):
    def run(server, *flags, **more):
        common = [*server.actor, *methods.thinking(tiny), *ladder(), "--data", stuck]
        common += ["--group-size", 12, "--steps", 1, "--out", tmp_path / "run"]
        done = harness.run("train", "--method", "ttexplore", *common, *flags, **more)
        if done.returncode:
            return done.stderr
        return harness.metrics(tmp_path / "run"), read(tmp_path / "run" / "episodes.jsonl")

    return run


def advice(episode):
    return episode["thoughts"][0].get("guidance") if "thoughts" in episode else "control"


def heeding(left, right="wander"):
    """An actor who wanders until advised."""

    def actor(request):
        said = re.findall("Advice: (left|right)", text_of(request))
        reply = {"left": left, "right": right}[said[-1]] if said else "wander"
        return f"Action: {reply}" if isinstance(reply, str) else reply

    return actor


def test_each_thought_gets_one_continuation_and_is_rewarded_if_progress_rises(train):
    with cast(heeding("up", right="to 0.25")) as server:
        (step,), episodes = train(server)
    ends = {(advice(e), e["end"], len(e["turns"]) - 9) for e in episodes}
    assert ends == {
        ("left", "progressed", 1),
        ("right", "turn_limit", 10),
        (None, "malformed", 0),
        ("control", "turn_limit", 10),
    }
    said = [advice(e) for e in episodes]
    assert len(server.requests) == said.count("left") + 10 * said.count("right") + 10
    assert {request["temperature"] for request in server.requests} == {0}
    assert all(len(e["thoughts"]) == 1 for e in episodes if "thoughts" in e)
    want = {"solved": said.count("left") / 12, "malformed": said.count(None) / 12}
    want |= {"control_solved": 0, "groups_without_signal": 0, "advantage_mean": 0}
    assert {key: step[key] for key in want} == pytest.approx(want, abs=1e-6)
    sampled = sum(t["tokens_sampled"] for e in episodes for t in e.get("thoughts", []))
    assert step["tokens_trained"] == sampled


def test_with_many_nodes_the_thinker_is_called_again_and_all_its_thoughts_train(train):
    with cast(heeding("wander")) as server:
        flags = ["--only-one-deepthink-node=false", "--thinker.every", 4, "--control=false"]
        (step,), episodes = train(server, *flags, "--group-size", 48)
    whole = [e for e in episodes if e["end"] == "turn_limit"]
    assert whole and len(episodes) == 48
    assert all([t["turn"] for t in e["thoughts"]] == [9, 13, 17] for e in whole)
    assert step["tokens_trained"] == sum(
        t["tokens_sampled"] for e in episodes for t in e["thoughts"]
    )


@pytest.mark.parametrize("failure", [error(500), "crash"])
def test_a_branch_that_fails_twice_is_left_out_and_not_scored(failure, train):
    with cast(heeding("up", right=failure)) as server:
        (step,), episodes = train(server)
    failed = [e for e in episodes if e["end"] == "failed"]
    kept = [e for e in episodes if e["end"] in ("progressed", "malformed")]
    assert step["failed"] == step["retried"] == len(failed) == 12 - len(kept) > 0
    assert step["solved"] == pytest.approx(sum(advice(e) == "left" for e in kept) / len(kept))
    assert step["tokens_trained"] == sum(e["thoughts"][0]["tokens_sampled"] for e in kept)


def test_a_branch_that_fails_once_is_played_again(train):
    failures = [error(500)] * 2
    with cast(lambda request: failures.pop() if failures else heeding("up")(request)) as server:
        (step,), _ = train(server, "--concurrency", 1)
    assert (step["retried"], step["failed"]) == (2, 0)


def test_malformed_thoughts_do_not_keep_a_run_going_whose_actor_is_down(train):
    with cast(lambda _: error(500)) as server:
        assert "answered 500" in train(server, "--group-size", 4, "--control=false", status=1)


def test_a_run_whose_actor_never_has_room_stops(train, tiny):
    flags = ["--model", tiny, "--max-context", 8, "--group-size", 4, "--control=false"]
    with cast(None) as server:
        assert "raise --max-context" in train(server, *flags, status=2)


def test_a_batch_that_the_actor_never_played_makes_way_for_the_next(train, stuck, tmp_path):
    def actor(request):
        return error(500) if "task 0" in text_of(request) else heeding("up")(request)

    (first,), (second,) = read(stuck), read(stuck)
    second["episode"]["task"], second["episode"]["turns"][0]["observation"] = 1, "task 1"
    flags = ["--data", harness.write_records(tmp_path / "two.jsonl", [first, second])]
    with cast(actor) as server:
        flags += ["--batch-size", 1, "--shuffle=false", "--control=false"]
        (step,), episodes = train(server, *flags)
    played = [e for e in episodes if e["end"] != "failed"]
    assert step["episodes"] == 24 and step["solved"] > 0
    assert step["tokens_trained"] == sum(e["thoughts"][0]["tokens_sampled"] for e in played)


def test_a_replay_that_differs_from_the_record_is_a_failure(train, tmp_path):
    (tmp_path / "mood").write_text(", gloomily")
    with cast(heeding("up")) as server:
        message = train(server, env={"LADDER_FILE": str(tmp_path / "mood")}, status=1)
    assert 'says "saw a, gloomily" where it had said "saw a"' in message
    assert not server.requests


def test_a_replay_whose_progress_differs_is_a_failure_and_no_solution(train):
    with cast(heeding("wander")) as server:
        message = train(server, *ladder(gain=0.5), "--group-size", 2, status=1)
    assert "turn 4 of a replay has another progress; use the --env" in message


@pytest.mark.parametrize("flags", [[], ["--adv-revise"]])
def test_the_thinker_learns_to_say_what_helps(flags, train):
    with cast(heeding("up", right="lose")) as server:
        tuning = ["--steps", 35, "--lr", 1e-3, "--lora-rank", 0, "--control=false"]
        steps, _ = train(server, *tuning, *flags)
    assert steps[0]["solved"] < 0.6 and sum(step["solved"] for step in steps[-5:]) / 5 > 0.8
    assert (steps[0]["advantage_mean"] > 1e-3) == bool(flags)


def test_the_shared_history_is_computed_once_for_each_tree(tiny, tmp_path):
    """Twelve more branches cost their own tokens, and not the 200 words before them."""
    flags = [*methods.thinking(tiny), *harness.worker("wordy", 1)]
    stage = {key[2:]: str(value) for key, value in zip(flags[::2], flags[1::2], strict=True)}
    stage |= {"command": "train", "method": "ttexplore", "batch_size": 1, "steps": 1}
    stage |= {"model": stage["thinker.model"], "system": "", "max_new_tokens": 1, "kl": 0}
    sampler, learner = [], []
    for size in (4, 16):
        recipe, out = tmp_path / "recipe.yaml", tmp_path / str(size)
        recipe.write_text(
            json.dumps({"version": 1, "stages": {"rl": stage | {"group_size": size}}})
        )
        harness.run("run", recipe, "--out", out)
        (step,), episodes = harness.metrics(out / "rl"), read(out / "rl" / "episodes.jsonl")
        histories = {t["tokens_read"] for e in episodes for t in e.get("thoughts", [])}
        summary = json.loads((out / "summary.json").read_text())
        sampler.append(summary["rl"]["sampler_tokens_computed"])
        learner.append(step["tokens_computed"])
        (history,) = histories
        assert step["turns"] and not step["context_full"]
        assert 200 < history <= learner[-1] <= history + step["tokens_trained"]
    assert sampler[0] < 2 * history + 200 + 4 * 40
    assert sampler[1] - sampler[0] < 12 * 40


@pytest.mark.parametrize("rank", [0, 4])
def test_a_thinker_that_starts_as_the_actor_does_not_take_the_actor_with_it(rank, tiny, tmp_path):
    model = methods.thinking(tiny)[1]
    files = {path: path.read_bytes() for path in model.rglob("*") if path.is_file()}
    flags = ["--env", "locks:1", "--system", "", "--max-new-tokens", 5]
    harness.run("collect", *flags, "--expert", "--episodes", 1, "--out", tmp_path / "won")
    harness.run("subtasks", "--data", tmp_path / "won", "--out", tmp_path / "one")
    flags += ["--model", model, *methods.thinking(tiny)[2:], "--data", tmp_path / "one"]
    flags += ["--steps", 6, "--lr", 0.3, "--lora-rank", rank, "--out", tmp_path / "run"]
    harness.run("train", "--method", "ttexplore", *flags, "--hard-steps", 7)
    controls = [e for e in read(tmp_path / "run" / "episodes.jsonl") if advice(e) == "control"]
    assert len(controls) == 6 and all(e["turns"] == controls[0]["turns"] for e in controls)
    assert harness.metrics(tmp_path / "run")[-1]["kl"] > 0.5
    assert all(path.read_bytes() == content for path, content in files.items())


def test_the_actor_trains_on_its_own_tokens_and_never_on_guidance(tiny, tmp_path):
    flags = ["--method", "ttexplore", "--train-actor-or-thinker", "actor", "--model", tiny]
    flags += [
        *harness.worker("progress", 1),
        "--max-new-tokens",
        3,
        "--batch-size",
        2,
        "--steps",
        1,
    ]
    with cast(None) as server:
        harness.run("train", *flags, "--out", tmp_path / "alone")
        assert not server.requests
        flags += [*server.thinker, "--thinker.every", 1]
        harness.run("train", *flags, "--out", tmp_path / "advised")
    assert roles.calls(server) == "T" * 16
    for run in (tmp_path / "alone", tmp_path / "advised"):
        (step,), episodes = harness.metrics(run), read(run / "episodes.jsonl")
        assert step["tokens_trained"] == sum(len(t["ids"]) for e in episodes for t in e["turns"])
        assert step["grad_norm"] > 0


def test_the_actor_s_replies_are_read_as_the_five_strategies_read_them(tiny, tmp_path):
    flags = ["--method", "ttexplore", "--train-actor-or-thinker", "actor", "--model", tiny]
    flags += [*ladder(), "--max-new-tokens", 1, "--max-turns", 1, "--batch-size", 1, "--steps", 1]
    harness.run("train", *flags, "--out", tmp_path / "run")
    assert all(e["turns"][0].get("unparsed") for e in read(tmp_path / "run" / "episodes.jsonl"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--group-size", 1], "raise --group-size"),
        (["--easy-steps", 15], "--hard-steps"),
        (["--strategy", "reflexion"], "is for eval"),
        (["--strategy", "react"], "--strategy ttexplore"),
        (["--train-actor-or-thinker", "actor"], "leave out --data"),
        (["--thinker.model", "http://127.0.0.1:1/v1#x"], "cannot be trained"),
    ],
)
def test_mistakes_are_named_before_a_run_begins(flags, words, train, tmp_path):
    with cast(None) as server:
        assert words in train(server, *flags, status=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"kind": "episode"}, "espalier subtasks"),
        ({"version": 2}, "newer"),
        ({"steps": 0}, "steps"),
    ],
)
def test_a_bad_sub_task_is_named_by_its_line(change, words, train, stuck, tmp_path):
    bad = harness.write_records(tmp_path / "bad.jsonl", [*read(stuck), read(stuck)[0] | change])
    with cast(heeding("up")) as server:
        message = train(server, "--data", bad, status=2)
    assert "bad.jsonl, line 2" in message and words in message
    assert not (tmp_path / "run").exists()
