"""TTExplore's five strategies against a scripted endpoint: who is called, when, and with what."""

import itertools
import json
import statistics

import pytest
from support import harness, roles
from support.mock_endpoint import completion, error
from support.roles import FIVE, acts, calls, cast, evaluate, text_of, thought


def thinker_prompts(server):
    return [text_of(request) for request in server.requests if request["model"] == "thinker"]


def by_attempt(*attempts):
    """An actor who plays each list of actions in turn."""
    left = list(attempts)
    playing = []

    def actor(request):
        if not roles.turn_of(request):
            playing[:] = left.pop(0)
        return acts(*playing)(request)

    return actor


@pytest.mark.parametrize(("length", "count"), [(30, 4), (12, 1), (13, 2), (6, 0)])
@pytest.mark.parametrize("ending", ["wait", "win"])
def test_the_thinker_is_called_between_every_sixth_turn_and_the_next(length, count, ending):
    with cast(acts(*["wait"] * (length - 1), ending)) as server:
        result = evaluate(server, "ttexplore", "--max-turns", length + 9 * (ending == "win"))
    assert calls(server) == "aaaaaaT" * count + "a" * (length - 6 * count)
    assert (result["cost"]["thoughts"], result["cost"]["turns"]) == (count, length)


@pytest.mark.parametrize(
    ("strategy", "alias", "want", "temperature"),
    [
        ("react", "ReAct", "aaa", 0),
        ("ttexplore", "ReAct_TTExplore", "aaTa", 0),
        ("reflexion", "ReAct_Reflexion", "R".join(["aaa"] * 5), 0),
        ("best-of-n", "ReAct_Best_of_N", "aaa" * 5, 1),
        ("ttexplore-best-of-n", "ReAct_TTExplore_Best_of_N", "aaTa" * 5, 1),
    ],
)
def test_each_strategy_makes_exactly_its_calls(strategy, alias, want, temperature):
    for name in (strategy, alias):
        with cast(acts("wait")) as server:
            result = evaluate(server, name, "--max-turns", 3, "--thinker.every", 2)
        assert (calls(server), result["strategy"]) == (want, strategy)
        assert {request["temperature"] for request in server.requests} == {temperature}
        assert len({request["seed"] for request in server.requests}) == len(want)
        cost = result["cost"]
        assert (cost["tokens_read"], cost["tokens_sampled"]) == (11 * len(want), 3 * len(want))
        assert (cost["turns"], cost["attempts"]) == (want.count("a"), want.count("a") // 3)
        if "T" in want:
            assert cost["thinker"]["tokens_sampled"] == 3 * want.count("T")
            assert cost["actor"]["tokens_sampled"] == 3 * want.count("a")


@pytest.mark.parametrize("strategy", FIVE[:2])
@pytest.mark.parametrize("trigger", [["--thinker.every", 2], ["--thinker.stall", 2]])
def test_no_request_depends_on_the_progress_labels(strategy, trigger):
    seen, scores = [], []
    for gain in (0, 0.13):
        with cast(acts("up", "look", "up")) as server:
            scores.append(evaluate(server, strategy, "--max-turns", 7, *trigger, gain=gain))
        seen.append(server.requests)
    assert [score["progress"] for score in scores] == pytest.approx([0, 0.78])
    assert seen[0] == seen[1]
    assert ("T" in calls(server)) == (strategy == "ttexplore")


def test_the_thinker_reads_the_history_and_only_its_answer_reaches_the_actor():
    with cast(acts("one", "two", "three", "four", "five")) as server:
        evaluate(server, "ttexplore", "--max-turns", 5, "--thinker.every", 2)
    history = "Goal: GOAL\ntask 0\n1. one\nsaw one\n2. two\nsaw two\nAdvice: hint1\n3. three\n"
    last = server.requests[-2]
    assert [message["role"] for message in last["messages"]] == ["user"]
    assert "RULES" in text_of(last) and history in text_of(last)
    assert "Thought: hm" not in text_of(last)
    assert (last["max_tokens"], server.requests[-1]["max_tokens"]) == (1024, 256)

    turns = [request["messages"] for request in server.requests if request["model"] == "actor"]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(turns))
    assert [message["role"] for message in turns[-1]] == [
        "system",
        *["user", "assistant"] * 4,
        "user",
    ]
    views = [message["content"] for message in turns[-1][3::2]]
    assert views == ["saw one", "saw two\nAdvice: hint1", "saw three", "saw four\nAdvice: hint2"]


def test_what_the_thinker_sees_is_a_setting():
    flags = ["--thinker.sees-replies", "--thinker.sees-advice=false", "--thinker.request", "Well?"]
    with cast(acts("go")) as server:
        evaluate(server, "ttexplore", "--max-turns", 3, "--thinker.every", 1, *flags)
    step = "Thought: hm\nAction: go\nsaw go\n"
    assert thinker_prompts(server)[-1] == f"Goal: GOAL\ntask 0\n1. {step}2. {step}\nWell?"


@pytest.mark.parametrize(
    ("actions", "want"),
    [
        ("abcdefgh", "aaaaaaaa"),
        ("abababab", "aaaaTaaTaa"),
        ("abcccdef", "aaaaaTaaa"),
    ],
)
def test_the_stall_trigger_fires_when_nothing_new_is_seen(actions, want):
    with cast(acts(*actions)) as server:
        evaluate(server, "ttexplore", "--max-turns", 8, "--thinker.every", 0, "--thinker.stall", 2)
    assert calls(server) == want


@pytest.mark.parametrize(
    "reply",
    [
        "<answer>BAD</answer>",
        "<think>a</think>BAD",
        "<answer>BAD</answer><think>a</think>",
        "<think> </think><answer>BAD</answer>",
        "<think>BAD</think><answer>\n</answer>",
        "<think>a<answer>BAD</answer></think>",
        "<think>a</think><answer>BAD",
        thought("BAD") + "<answer>BAD</answer>",
        "<think>a</think>" + thought("BAD"),
        completion(thought("BAD"), finish="length"),
    ],
)
def test_a_malformed_thought_adds_nothing_and_is_counted(reply):
    with cast(acts("go"), lambda _: reply) as server:
        result = evaluate(server, "ttexplore", "--max-turns", 3, "--thinker.every", 1)
    assert (calls(server), result["malformed_thoughts"], result["failed"]) == ("aTaTa", 2, 0)
    assert not any("BAD" in text_of(request) for request in server.requests)


def test_reasoning_that_a_server_gives_apart_is_the_think_block():
    reply = completion("<answer>climb</answer>", reasoning_content="why")
    with cast(acts("go"), lambda _: reply) as server:
        result = evaluate(server, "ttexplore", "--max-turns", 2, "--thinker.every", 1)
    assert result["malformed_thoughts"] == 0
    assert text_of(server.requests[-1]).endswith("Advice: climb")


def test_a_turn_without_an_action_uses_a_step_and_leaves_the_environment_alone():
    replies = iter(["crash", "Action: crash\nAction:  up \nand then win", "Action:\ncrash"])
    with cast(lambda _: next(replies)) as server:
        result = evaluate(server, "react", "--max-turns", 3)
    views = [message["content"] for message in server.requests[-1]["messages"][3::2]]
    assert "Action:" in views[0] and views[1] == "saw up"
    assert (result["unparsed"], result["progress"], result["failed"]) == (2, 0.25, 0)


def refusing_beyond(size, role):
    too_long = error(400, "too long", code="context_length_exceeded")
    return lambda request: too_long if len(text_of(request)) > size else role(request)


def test_a_full_context_loses_its_oldest_steps_but_not_the_goal_or_the_newest_guidance():
    steps = [f"step{i}" + "." * 90 for i in range(12)]
    actor = refusing_beyond(1100, acts(*steps))
    with cast(actor, refusing_beyond(1300, lambda _: thought("HINT"))) as server:
        result = evaluate(server, "ttexplore", "--max-turns", 12, "--thinker.every", 7)
    assert (result["cost"]["turns"], result["shortened"], result["malformed_thoughts"]) == (
        12,
        1,
        0,
    )
    for kept in (text_of(server.requests[-1]), thinker_prompts(server)[-1]):
        assert "RULES" in kept and "GOAL" in kept and "saw step0" not in kept
    assert "HINT" in text_of(server.requests[-1])
    assert "left out" in thinker_prompts(server)[-1]


def test_a_thinker_without_room_is_counted_and_the_actor_goes_on():
    with cast(acts("go", "win"), refusing_beyond(0, None)) as server:
        result = evaluate(server, "ttexplore", "--thinker.every", 1)
    assert (result["thoughts_without_room"], result["success"]) == (1, 1)


def test_a_failed_thinker_fails_the_episode_and_scores_nothing():
    def thinker(request):
        return error(500) if "task 1" in text_of(request) else thought("go on")

    with cast(acts("go", "win"), thinker) as server:
        result = evaluate(server, "ttexplore", "--thinker.every", 1, episodes=3)
    assert (result["episodes"], result["failed"], result["success"]) == (3, 1, 1)


def test_best_of_n_keeps_the_earliest_of_the_best(tmp_path):
    out = tmp_path / "out.jsonl"
    with cast(by_attempt(*([f"to {p}"] for p in (0.25, 0.5, 0.5, 0, 0.25)))) as server:
        result = evaluate(server, "best-of-n", "--max-turns", 1, "--out", out)
    (episode,) = harness.json_lines(out.read_text())
    assert (episode["attempt"], result["progress"], result["success"]) == (2, 0.5, 0)
    assert [other["attempt"] for other in episode["other_attempts"]] == [1, 3, 4, 5]


@pytest.mark.parametrize(("flags", "attempts"), [([], 2), (["--all-attempts"], 3)])
def test_a_success_outranks_progress_and_stopping_at_it_shows_in_the_cost(flags, attempts):
    with cast(by_attempt(["to 1"], ["win"], ["to 1"])) as server:
        result = evaluate(server, "best-of-n", "--max-turns", 1, "--attempts", 3, *flags)
    assert (result["success"], result["cost"]["attempts"]) == (1, attempts)
    assert calls(server) == "a" * attempts


def test_reflexion_keeps_the_latest_three_reflections_and_not_the_old_episode():
    with cast(by_attempt(["first"], ["to 0.5"], ["third"], ["fourth"], ["to 0.25"])) as server:
        result = evaluate(server, "reflexion", "--max-turns", 1)
    assert (result["progress"], result["last_attempt_progress"]) == (0.5, 0.25)
    reflection, last = map(text_of, server.requests[-2:])
    assert "saw fourth" in reflection and "note3" in reflection and "third" not in reflection
    assert [f"note{i}" in last for i in (1, 2, 3, 4)] == [False, True, True, True]
    assert "fourth" not in last

    with cast(by_attempt(["lose"], ["win"])) as server:
        assert evaluate(server, "reflexion")["success"] == 1
    assert calls(server) == "aRa"


def test_exploration_leaves_guidance_out():
    with cast(acts(*"abaacb")) as server:
        result = evaluate(server, "ttexplore", "--max-turns", 6, "--thinker.every", 1)
    want = pytest.approx({"diversity": 0.5, "repetition": 0.833333, "stutter": 0.2}, abs=1e-6)
    assert result["exploration"] == {"actions": want, "observations": want}
    with cast(acts("win")) as server:
        assert evaluate(server, "react")["exploration"]["actions"]["stutter"] == 0


def test_rates_are_means_over_tasks():
    with cast(by_attempt(["win"], ["to 0.5"], ["to 0"], ["to 0.25"])) as server:
        result = evaluate(server, "react", "--max-turns", 1, episodes=4)
    assert (result["success"], result["progress"]) == (0.25, 0.4375)


def test_several_strategies_are_compared_task_by_task():
    alone, advised = [0.1, 0.5, 0.2, 0.7, 0.3], [0.3, 0.6, 0.2, 0.9, 0.6]

    def actor(request):
        task = int(text_of(request).split("task ")[1][0])
        return f"Action: to {(advised if 'hint' in text_of(request) else alone)[task]}"

    flags = ["--max-turns", 2, "--thinker.every", 1, "--attempts", 2]
    with cast(actor) as server:
        rows = evaluate(server, ",".join(FIVE), *flags, episodes=5)["strategies"]
        flags += [*server.actor, *server.thinker, *roles.ladder(), "--episodes", 5]
        table = harness.run("eval", "--strategy", ",".join(FIVE), *flags).stdout
    assert [row["strategy"] for row in rows] == FIVE
    assert [row["cost"]["turns"] for row in rows] == [10, 10, 20, 20, 20]
    gain, gains = rows[1]["progress_gain"], [b - a for a, b in zip(alone, advised, strict=True)]
    reach = 2.776445 * statistics.stdev(gains) / 5**0.5  # Student's t, with 4 degrees of freedom
    assert (gain["mean"], gain["pairs"]) == (pytest.approx(0.16), 5)
    assert gain["interval"] == pytest.approx([0.16 - reach, 0.16 + reach], abs=1e-3)
    assert "52.0%  +16.0 (  +1.8,  +30.2)" in table
    assert all(heading in table for heading in ("Cost of a task", "Exploration"))


def test_two_adapters_on_one_base_each_play_as_they_do_alone(tiny, tmp_path):
    def adapter(name, reply):
        chats = [{"prompt": [{"role": "user", "content": "go"}], "completion": reply}]
        data = harness.write_records(tmp_path / "data.jsonl", chats)
        tuning = ["--steps", 20, "--lr", 0.02, "--data", data, "--out", tmp_path / name]
        harness.run("train", "--method", "sft", "--model", tiny, *tuning)
        return tmp_path / name / "adapter"

    actor, thinker = adapter("actor", "turn left"), adapter("thinker", "drop a key")
    flags = [*harness.ROOM, "--model", tiny, "--adapter", actor, "--episodes", 1, "--max-turns", 2]
    flags += ["--max-new-tokens", 4, "--out", tmp_path / "out.jsonl"]
    thinking = ["--thinker.every", 1, "--thinker.max-new-tokens", 4, "--thinker.request", ""]
    harness.run("eval", *flags)
    alone = json.loads((tmp_path / "out.jsonl").read_text())
    harness.run("eval", *flags, "--thinker.adapter", thinker, *thinking)
    both = json.loads((tmp_path / "out.jsonl").read_text())
    assert both["turns"] == alone["turns"]
    by_its_run = ["--model", actor.parent, *flags[flags.index("--episodes") :], *harness.ROOM]
    harness.run("eval", *by_its_run, "--thinker.adapter", thinker, *thinking)
    assert json.loads((tmp_path / "out.jsonl").read_text()) == both
    first, second = both["turns"]
    prompt = f"Goal: {both['goal']}\n{first['observation']}\n1. {first['action']}\n"
    chat = json.dumps({"messages": [{"role": "user", "content": prompt + second["observation"]}]})
    asking = ["generate", "--data", "-", "--temperature", 0, "--max-new-tokens", 4]
    said = [harness.run(*asking, "--model", m, stdin=chat).stdout for m in (thinker, actor)]
    said = [text.strip() for text in said]
    assert both["thoughts"][0]["text"].strip() == said[0] != said[1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--strategy", "react,react"], "twice"),
        (["--strategy", "ttexplor"], "ttexplore-best-of-n"),
        (["--strategy", "ttexplore"], "--thinker.model"),
        (["--thinker.scripted", "--thinker.model", "x"], "only one of"),
        (["--thinker.random", "/dev/null"], "/dev/null"),
        (["--thinker.scripted", "--thinker.every", "0"], "nothing would call"),
    ],
)
def test_mistakes_in_casting_are_named(flags, words):
    assert words in harness.run("eval", "--expert", "--env", "locks:2", *flags, status=2).stderr
