"""Cutting episodes into sub-tasks, and GLIDER's files."""

import json
import re

import pytest
from support import harness, levels
from support.levels import EPISODES, SHORT, episode
from support.mock_endpoint import completion, error, serve


def read(path):
    return harness.json_lines(path.read_text())


def load(path):
    return json.loads(path.read_text())


def cut(data, *flags, status=0):
    out = data.with_name("cut.jsonl")
    done = harness.run("cut", "--data", data, "--out", out, "--json", *flags, status=status)
    return done.stderr if status else (read(out), json.loads(done.stdout))


def export(data, out, *flags):
    harness.run("convert", "--data", data, "--format", "glider", "--out", out, *flags)
    return load(out / "high_data/expert.json"), load(out / "low_data/expert.json")


def from_transcript(text):
    opening, *steps = re.split(r"^> ?", text, flags=re.MULTILINE)
    seen, goal = opening.split("\n")[:2]
    turns = []
    for step in steps:
        command, reply = step.strip().split("\n", 1)
        turns.append({"observation": seen, "reply": command, "reward": 0})
        seen = reply
    turns[-1]["reward"] = 1
    return {"goal": goal, "turns": turns, "last_observation": seen, "end": "terminated"}


def test_the_converter_reproduces_the_samples_given_their_cuts_and_wording(tmp_path):
    shared = harness.shared_data("glider")
    transcripts = load(shared / "alfworld_transcripts.json")
    records = [from_transcript(text) | {"task": i} for i, text in enumerate(transcripts.values())]
    rules = {
        r"take (\w+)": "Find and take the $1",
        r"put (\w+) \d+ in/on (\w+)": "Place the $1 at the $2",
    }
    rules |= {rf"{verb} (\w+)": f"{verb.title()} the $1" for verb in ("clean", "heat", "cool")}
    rules |= {r"use (\w+)": "Switch on the $1"}
    listed = [{"match": match, "subtask": name} for match, name in rules.items()]
    (tmp_path / "rules.json").write_text(json.dumps({"rules": listed}))
    cut(levels.data(tmp_path, records), "--rules", tmp_path / "rules.json")
    high, low = load(shared / "high_data/expert.json"), load(shared / "low_data/expert.json")
    wording = ["--planner.instruction", high["task_description"][0].split(" Your task")[0]]
    wording += ["--executor.instruction", low["subtask"][0].split(" Subtask: ")[0]]
    got = export(tmp_path / "cut.jsonl", tmp_path / "out", *wording)
    # As text, which tells 1.0 from 1.
    assert json.dumps(got, sort_keys=True) == json.dumps((high, low), sort_keys=True)
    for i, name in enumerate(transcripts):
        written = load(tmp_path / "out/episodes/task0" / f"variation{i}.json")
        assert written == load(shared / "episodes" / f"{name.removeprefix('act_')}.json")

    again = export(shared / "episodes", tmp_path / "again", *wording)
    for ours, theirs in zip(again, (high, low), strict=True):
        rows = (sorted(zip(*map(table.get, theirs), strict=True)) for table in (ours, theirs))
        assert next(rows) == next(rows)


def test_the_page_s_conversion_and_a_cut_off_episode(tmp_path):
    gains = [("a", gain) for gain in (0, 0.08, 0.17, 0, 0.5, 0.25)]
    whole = episode(("x", *gains[:3]), ("y", *gains[3:5]), ("z", gains[5]))
    stopped = episode(("x", ("a", 0)), ("y", ("b", 0)), end="turn_limit")
    stopped["subtasks"][1]["finished"] = False
    high, low = export(levels.data(tmp_path, [whole, stopped]), tmp_path / "out")
    assert high["reward"][0] == pytest.approx([0.25, 0.5, 0.25])
    assert high["score"][0] == pytest.approx([0.33, 1, 1])
    assert high["done"] == [[False, False, True], [False, False]]
    assert (low["reward"][0], low["done"][0]) == ([0, 0, 1], [False, False, True])
    assert (low["action"][-1], low["reward"][-1], low["done"][-1]) == (["b; False"], [0], [False])
    harness.run("convert", "--data", tmp_path / "out/episodes", "--out", tmp_path / "back.jsonl")
    assert [e["end"] for e in read(tmp_path / "back.jsonl")] == ["terminated", "truncated"]


def test_played_episodes_have_no_low_rewards_and_can_be_cut_anew(tmp_path):
    played = episode(("x", ("a; True", 0), ("what", 0), ("b; True", 1)), planned=True)
    for turn, action in zip(played["turns"], ["a", "", "b"], strict=True):
        turn |= {"action": action, "unparsed": not action, "progress": turn["reward"]}
    data = levels.data(tmp_path, [played])
    _, low = export(data, tmp_path / "out")
    assert (low["reward"], low["score"], len(low["action"][0])) == ([[]], [[]], 3)
    (anew,), _ = cut(data)
    assert [(t["observation"][-8:], t["reply"]) for t in anew["turns"]] == [
        ("0 ahead.", "a"),
        ("1 ahead.", "b"),
    ]
    assert anew["subtasks"] == [{"turn": 0, "text": "work towards: b", "finished": True}]
    assert "planned" not in anew


def test_kinds_are_balanced_by_cycling(tmp_path):
    kinds = ["a b", "c", "c", "c", "c", "a b"]
    records = [EPISODES[0] | {"difficulty": kind, "task": i} for i, kind in enumerate(kinds)]
    data, out = levels.data(tmp_path, records), tmp_path / "out.jsonl"
    harness.run("convert", "--data", data, "--balance", 5, "--out", out)
    assert [e["task"] for e in read(out)] == [0, 1, 2, 3, 4, 5, 0, 5, 0, 1]
    assert len(export(data, tmp_path / "out", "--balance", 5)[0]["obs"]) == 10
    harness.run("convert", "--data", tmp_path / "out/episodes", "--out", out)
    assert [(e["difficulty"], e["task"]) for e in read(out)][:3] == [
        ("a-b", 0),
        ("a-b", 5),
        ("c", 1),
    ]


def alfworld(text):
    return ["--env", f"alfworld:{harness.shared_data('alfworld')}", "--alfworld.text", text]


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (lambda: alfworld("original"), r"get the \w+|put it at the \w+|\w+ it|turn on the \w+"),
        (lambda: alfworld("terse"), r"get the \w+|put it at the \w+|\w+ it|turn on the \w+"),
        (
            lambda: ["--env", "babyai:UnlockPickup"],
            r"(get|reach|pass) the [a-z ]+|drop it|open the door",
        ),
        (lambda: ["--env", f"pddl:{harness.shared_data('pddl')}"], "work towards: .+"),
    ],
    ids=["alfworld", "terse", "babyai", "pddl"],
)
def test_each_environment_has_rules_for_its_expert(env, name, tmp_path):
    data = tmp_path / "expert.jsonl"
    harness.run("collect", *env(), "--expert", "--episodes", 12, "--successes-only", "--out", data)
    episodes, _ = cut(data)
    for before, after in zip(read(data), episodes, strict=True):
        subtasks = after.pop("subtasks")
        assert after == before and subtasks[0]["turn"] == 0
        assert all(re.fullmatch(name, s["text"]) and s["finished"] for s in subtasks), subtasks
        after["count"] = len(subtasks)
    assert (
        1.5
        < sum(e["count"] for e in episodes) / len(episodes)
        < 0.8 * sum(len(e["turns"]) for e in episodes) / len(episodes)
    )


def test_a_refused_command_ends_nothing_and_the_rest_is_unfinished(tmp_path):
    record = episode(("", ("take cup", 0), ("take cup", 0), ("look", 0)), end="turn_limit")
    record["turns"][0]["rejected"] = True
    failed = EPISODES[0] | {"end": "failed"}
    (one,), counts = cut(levels.data(tmp_path, [record, failed]), "--rules", "alfworld")
    assert [tuple(s.values()) for s in one["subtasks"]] == [
        (0, "get the cup", True),
        (2, "finish the task", False),
    ]
    assert (counts["written"], counts["skipped"]) == (1, 1)


def test_a_file_that_cannot_be_cut_leaves_the_old_output(tmp_path):
    cut(levels.data(tmp_path, EPISODES), "--rules", "alfworld")
    before = (tmp_path / "cut.jsonl").read_bytes()
    for records, words in (
        ([EPISODES[0] | {"end": "failed"}], "has no episode with a command"),
        ([EPISODES[0], EPISODES[0] | {"turns": 7}], "line 2"),
    ):
        assert words in cut(levels.data(tmp_path, records), "--rules", "alfworld", status=2)
        assert (tmp_path / "cut.jsonl").read_bytes() == before


def test_a_model_s_pieces_must_join_to_the_original(tmp_path):
    def pieces(*groups):
        return json.dumps([{"subtask": f"do {g}", "commands": list(g)} for g in groups])

    replies = [f"<think>[hm]</think>```json\n{pieces('ab', 'c')}\n```"]
    replies += [pieces("ab"), pieces("ab", "cc"), pieces("ba", "c"), pieces("ax", "c")]
    replies += ["No.", "[1]", pieces("abc", ""), error(400)]
    steps = [(command, 0) for command in "abc"]
    records = [episode(("", *steps), goal=f"Job {i}.", success=True) for i in range(len(replies))]

    def answer(request, _):
        reply = replies[int(request["messages"][0]["content"].split("Job ")[1][0])]
        return completion(reply) if isinstance(reply, str) else reply

    data = levels.data(tmp_path, records)
    with serve(answer) as server:
        (one,), counts = cut(data, "--model", server.url)
        assert server.requests[0]["temperature"] == 0
        replies[-1] = pieces("abc")
        both, _ = cut(data, "--model", server.url, "--resume")
        assert len(server.requests) == len(replies) + 1
    assert counts == {"written": 1, "skipped": 0, "failed": 1, "unreadable": 3, "not_joining": 4}
    assert [(s["turn"], s["text"]) for s in one["subtasks"]] == [(0, "do ab"), (2, "do c")]
    assert [e["goal"] for e in both] == ["Job 0.", "Job 8."]


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"rules": [{"match": "(", "subtask": "x"}]}, "rule 1: bad regular expression"),
        ({"rules": [{"match": "turn"}]}, 'rule 1: it needs a "subtask"'),
        ({"rules": [{"match": "turn", "subtask": "$2"}]}, 'line 1: the rule for "$2" fails'),
        ({"version": 2}, "version"),
        ({}, 'a list of "rules"'),
    ],
)
def test_bad_rules_are_named(rules, words, tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    assert words in cut(levels.data(tmp_path), "--rules", tmp_path / "rules.json", status=2)
    assert not (tmp_path / "cut.jsonl").exists()


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        (
            "high_data/expert.json",
            lambda t: t["reward"].pop(),
            'record 3 is in only one of the columns "task_description" and "reward"',
        ),
        (
            "high_data/expert.json",
            lambda t: t["obs"][1].pop(),
            'record 2: "obs" has 2 items where 3',
        ),
        ("high_data/expert.json", lambda t: t["reward"][1].clear(), 'record 2: "reward" has 0'),
        ("low_data/expert.json", lambda t: t["done"][3].append(0), 'record 4: "done" has 2'),
        (
            "low_data/expert.json",
            lambda t: t["action"][0].__setitem__(1, 7),
            'record 1: item 2 of "action"',
        ),
        ("episodes/task0/variation0.json", lambda e: e["next_obs"].pop(), '"next_obs" has 2 items'),
        ("episodes/task0/variation0.json", lambda e: e["group_action"].reverse(), "group 1 of"),
        ("episodes/task0/variation0.json", lambda e: e["subtask"].pop(), '"group_action" has 2'),
    ],
)
def test_a_damaged_file_is_refused_by_its_record(file, change, words, tiny, tmp_path):
    out = tmp_path / "out"
    export(levels.data(tmp_path), out, *SHORT)
    content = load(out / file)
    change(content)
    (out / file).write_text(json.dumps(content))
    data = out / ("episodes" if "episodes" in file else "high_data/expert.json")
    flags = ["--model", tiny, "--data", data, *SHORT, "--out", tmp_path / "run"]
    said = harness.run("train", "--method", "glider-bc", *flags, status=2).stderr
    assert words in said and file in said


def test_uncut_episodes_are_not_exported_and_nothing_is_left(tmp_path):
    data = levels.data(tmp_path, [EPISODES[0], EPISODES[0] | {"subtasks": []}])
    flags = ["--data", data, "--format", "glider", "--out", tmp_path / "out"]
    assert "line 2: the episode has no sub-tasks" in harness.run("convert", *flags, status=2).stderr
    assert list(tmp_path.iterdir()) == [data]


def test_glider_s_files_keep_what_was_cut_off_played_or_won(tmp_path):
    unfinished = levels.episode(("a", ("go", 0)), ("b", ("drop", 0)), end="turn_limit")
    unfinished["subtasks"][1]["finished"] = False
    just_finished = levels.episode(("a", ("go", 0)), end="turn_limit")
    played = levels.episode(("a", ("go", 1)), planned=True, success=True)
    foreign = levels.episode(("a", ("go", 0)), end=None, reward=0.5, success=True)
    records = [unfinished, just_finished, played, foreign]
    data = levels.data(tmp_path, [record | {"task": i} for i, record in enumerate(records)])
    export(data, tmp_path / "theirs")
    back = tmp_path / "back.jsonl"
    harness.run("convert", "--data", tmp_path / "theirs/episodes", "--out", back)
    got = read(back)
    finished = [[leg["finished"] for leg in e["subtasks"]] for e in got]
    assert finished == [[True, False], [True], [True], [True]]
    assert [e.get("planned", False) for e in got] == [False, False, True, False]
    assert (got[3]["end"], got[3]["success"]) == ("terminated", True)
    assert got[3]["turns"][0]["reward"] == 0.5


def test_test_tasks_are_not_exported(tmp_path):
    data = levels.data(tmp_path, [levels.EPISODES[0] | {"split": "test"}])
    flags = ["--data", data, "--format", "glider", "--out", tmp_path / "theirs"]
    assert "this is a test task" in harness.run("convert", *flags, status=2).stderr


def test_a_planner_may_be_asked_to_cut_and_a_run_is_no_folder_of_episodes(tiny, tmp_path):
    run = levels.appraised(tiny)
    flags = ["--data", levels.data(tmp_path), "--model", run, "--max-new-tokens", 2]
    done = harness.run("cut", *flags, "--out", tmp_path / "cut.jsonl", status=(1, 2))
    assert "has no planner" not in done.stderr
    done = harness.run("convert", "--data", run, "--out", tmp_path / "all.jsonl", status=2)
    assert "name its episodes.jsonl" in done.stderr
