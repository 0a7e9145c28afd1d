"""Files of cases, generated cases, and what an evaluation of dialogues reports."""

import json

import pytest
from support import dialogues, harness
from support.dialogues import GENERATED, case, cases, evaluate
from support.mock_endpoint import completion, error, serve
from support.playing import play, refusal


def converted(spec, out):
    done = harness.run("cases", "--env", spec, "--out", out)
    return harness.json_lines(out.read_text()), done.stderr


def test_both_layouts_of_the_real_cases_agree(tmp_path):
    original = harness.shared_data("atpo/mediq_dev.jsonl")
    adapted = harness.shared_data("atpo/mediq_dev_atpo_layout.jsonl")
    ours, said = converted(f"dialogue:{original}", tmp_path / "a.jsonl")
    theirs, quiet = converted(f"dialogue:{adapted}", tmp_path / "b.jsonl")
    assert (len(ours), len(theirs), quiet) == (1014, 300, "")
    records = harness.json_lines(original.read_text())
    empty = [line for line, record in enumerate(records, 1) if not record["facts"]]
    assert all(f"{original}, line {line}: the case has no facts" in said for line in empty)
    assert "skipped 3 of 1017 cases" in said
    for one, other, given in zip(
        ours, theirs, harness.json_lines(adapted.read_text()), strict=False
    ):
        assert one["prompt"][-1] == other["prompt"][-1] == given["prompt"][-1]
        assert one["ground_truth"] == other["ground_truth"] == given["ground_truth"]
        assert one["extra_info"] == other["extra_info"]
    summary, _ = evaluate(tmp_path, "--expert", "--env", f"dialogue:{adapted}")
    assert (summary["dialogues"], summary["accuracy"], summary["refusals"]) == (300, 1, 0)
    assert summary["turns_per_dialogue"] > 3.5


@pytest.mark.parametrize("layout", ["mediq", "atpo"])
def test_parquet_cases(tmp_path, layout):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    lines, table = tmp_path / "cases.jsonl", tmp_path / "cases.parquet"
    records = [case(0), case(1, options={"A": "x", "B": "y", "C": "z", "D": "w"})]
    want, _ = converted(f"dialogue:{harness.write_records(lines, records)}", tmp_path / "a.jsonl")
    records = [*(records if layout == "mediq" else want)]
    parquet.write_table(arrow.Table.from_pylist([*records, dict.fromkeys(records[0])]), table)
    got, said = converted(f"dialogue:{table}", tmp_path / "b.jsonl")
    assert got == want
    assert f"{table}, row 3: this is no case" in said


def test_bad_cases_are_named_counted_and_skipped(tmp_path):
    user = {"role": "user", "content": "Hm.\nOptions: {'A': 'x'}"}
    atpo = {
        "prompt": [user],
        "ground_truth": {"answer": "A"},
        "extra_info": {"atomic_facts": ["f"]},
    }
    bad = {
        "no facts": case(facts=["1. ", ""]),
        "fact 2 must be text": case(facts=["f", 2]),
        "first sentence": case(context=[]),
        'text in "question"': case(question=" "),
        'needs "options"': case(options=["x"]),
        "option A must be text": case(options={"A": 1}),
        "two options have the letter": case(options={"B": "x", "b": "y"}),
        '"facts" must be a list': case(facts="1. f"),
        '"Hm" is no option': atpo
        | {"prompt": [user | {"content": "Hm."}], "ground_truth": {"answer": "Hm"}},
        '"D" is no option': case(answer_idx="D"),
        '"split" must be': case(split="other"),
        '"B" is no option': atpo | {"ground_truth": {"answer": "B"}},
        '"ground_truth": the case needs': atpo | {"ground_truth": "A"},
        "needs a user message": atpo | {"prompt": "text"},
        "one user message": atpo | {"prompt": [user, user]},
        '"atomic_facts"': atpo | {"extra_info": {}},
        "this is no case": {},
    }
    path = harness.write_records(tmp_path / "cases.jsonl", bad.values())
    assert f"no case is usable; the first: {path}, line 1" in refusal(f"dialogue:{path}")
    path.write_text(f"{path.read_text()}\n{{broken\n{json.dumps(atpo)}\n{json.dumps(case())}\n")
    written, said = converted(f"dialogue:{path}", tmp_path / "out.jsonl")
    *reasons, broken, count = said.splitlines()
    for line, (words, reason) in enumerate(zip(bad, reasons, strict=True), 1):
        assert f"{path}, line {line}: " in reason
        assert words in reason
    assert f"line {len(bad) + 2}: " in broken
    assert f"skipped {len(bad) + 1} of {len(bad) + 3} cases" in count
    assert len(written) == 2


def test_splits_are_kept_apart_where_a_file_names_them(tmp_path):
    assert "its test cases are its training cases" in harness.run("play", *cases(tmp_path)).stderr
    records = [case(0, split="test"), case(1), case(2, split="validation")]
    spec = f"dialogue:{harness.write_records(tmp_path / 'named.jsonl', records)}"
    for number, split in enumerate(["test", "train", "dev"]):
        assert play(spec, flags=["--split", split])[0]["observation"].startswith(f"Lamp {number}")
        assert "from 0 to 0" in refusal(spec, flags=["--split", split, "--task", 1])


def test_generated_cases_can_be_written_and_played_from_the_file(tmp_path):
    written, _ = converted("dialogue:generated", tmp_path / "all.jsonl")
    splits = [record["split"] for record in written]
    assert [splits.count(split) for split in ("train", "dev", "test")] == [3072, 512, 512]
    assert len({json.dumps([r["prompt"], r["extra_info"]]) for r in written}) == 4096
    moves = ["Question: fever?", "Question: Action: rash?", "Final Answer: F"]
    specs = ["dialogue:generated", f"dialogue:{tmp_path}/all.jsonl"]
    terse, filed = (play(spec, *moves, flags=["--task", 77]) for spec in specs)
    assert [step["observation"] for step in terse[1:]] == [
        step["observation"] for step in filed[1:]
    ]
    assert terse[-1]["reward"] == filed[-1]["reward"] == 3
    assert (
        "has no cases"
        in harness.run("cases", "--env", "locks:1", "--out", tmp_path / "x", status=2).stderr
    )


def test_the_experts_of_generated_cases(tmp_path):
    summary, _ = evaluate(tmp_path, "--expert", *GENERATED)
    assert (summary["dialogues"], summary["accuracy"], summary["turns_per_dialogue"]) == (512, 1, 4)
    summary, episodes = evaluate(tmp_path, "--expert", *GENERATED, "--dialogue.expert", "aimless")
    assert 0.32 < summary["accuracy"] < 0.45
    assert (summary["valid_answers"], summary["refusals"]) == (1, 0)
    assert all(len({turn["reply"] for turn in e["turns"]}) == 5 for e in episodes)


def test_a_generated_dialogue_is_short_in_a_new_model_s_tokens(tmp_path, asker):
    _, episodes = evaluate(
        tmp_path, "--expert", *GENERATED, "--dialogue.expert", "aimless", "--episodes", 32
    )
    chats = [[{"role": "system", "content": e["system"]}] for e in episodes]
    for chat, episode in zip(chats, episodes, strict=True):
        for turn in episode["turns"]:
            chat.append({"role": "user", "content": turn["observation"]})
            chat.append({"role": "assistant", "content": turn["reply"]})
    assert (
        max(len(row["ids"]) for row in harness.score(asker, [{"messages": c} for c in chats])) < 100
    )


def test_an_evaluation_s_figures_follow_from_its_episodes(tmp_path):
    plans = [
        ["Question: Action: the bulb?", "Question: Mice?", "Final Answer: B"],
        ["Hm.", "Question: The radio?", "Final Answer: A"],
        ["Final Answer: B."],
        ["So, Final Answer: B"],
        ["Question: Mice?", error(400)],
    ]

    def script(request, handler):
        return dialogues.asker(*plans[int(request["messages"][1]["content"].split()[1])])(
            request, handler
        )

    with serve(script) as server:
        flags = [*cases(tmp_path, 5), "--model", server.url, "--strategy", "react"]
        summary, episodes = evaluate(tmp_path, *flags)
        assert "Action:" not in server.requests[0]["messages"][0]["content"]
        text = harness.run("eval", *flags).stdout
        plans[4] = plans[0]
        server.requests.clear()
        resumed, _ = evaluate(tmp_path, *flags, "--resume")
        assert len(server.requests) == 3
    names = ["failed", "dialogues", "accuracy", "valid_answers", "turns_per_dialogue", "refusals"]
    assert [summary[name] for name in names] == [1, 4, 1 / 4, 2 / 4, 2, 1 / 3]
    assert [resumed[name] for name in names] == [0, 5, 2 / 5, 3 / 5, 11 / 5, 2 / 5]
    assert "accuracy 25.0%, valid answers 50.0%, 2.0 turns each, 33.3% of questions refused" in text
    moves = [[turn.get("move") for turn in e["turns"]] for e in episodes[:4]]
    assert moves == [["told", "refused", "answer"], [None, "told", "answer"], [None], [None]]
    assert [e["reward"] for e in episodes[:4]] == [3, 0, 0, -1]
    assert episodes[0]["turns"][0]["action"] == plans[0][0]
    assert "accuracy" not in evaluate(tmp_path, "--expert", "--env", "locks:1")[0]


@pytest.mark.parametrize(
    ("end", "flags"), [("context_full", []), ("terminated", ["--max-turns", 2])]
)
def test_running_out_costs_the_forfeit(tmp_path, end, flags):
    overlong = error(400, code="context_length_exceeded")
    with serve(dialogues.asker("Question: Bulb?", "Question: Radio?", overlong)) as server:
        summary, (episode,) = evaluate(tmp_path, *cases(tmp_path), "--model", server.url, *flags)
    assert (episode["end"], "forfeited" in episode) == (end, not flags)
    assert f"by turn {2 if flags else 10}." in episode["system"]
    assert [turn["reward"] for turn in episode["turns"]] == [0, -1]
    assert summary["reward"] == episode["reward"] == -1
    assert summary["valid_answers"] == 0


@pytest.mark.parametrize(
    ("flags", "turns"),
    [
        (["--max-turns", 3], 3),
        (["--max-turns", 7], 7),
        (["--max-turns", 7, "--dialogue.turns", 2], 2),
    ],
)
def test_the_expert_knows_the_agent_s_cap(tmp_path, flags, turns):
    flags = [*flags, "--expert", "--dialogue.expert", "aimless", "--episodes", 4]
    summary, _ = evaluate(tmp_path, *GENERATED, *flags)
    assert (summary["turns_per_dialogue"], summary["valid_answers"]) == (turns, 1)


def test_an_opening_that_does_not_fit_is_not_a_wrong_answer(tmp_path, asker):
    path = harness.write_records(tmp_path / "c.jsonl", [case(), case(question="Why? " * 900)])
    flags = ["--env", f"dialogue:{path}", "--model", asker, "--system", "", "--max-turns", 1]
    summary, episodes = evaluate(tmp_path, *flags, "--max-new-tokens", 2)
    assert (summary["dialogues"], summary["failed"]) == (1, 1)
    assert "the opening does not fit" in episodes[1]["failure"]


def test_reasoning_that_comes_apart_is_the_think_block(tmp_path):
    with serve(dialogues.asker(completion("Final Answer: B", reasoning="The radio."))) as server:
        flags = ["--model", server.url, "--dialogue.think", "required"]
        summary, (episode,) = evaluate(tmp_path, *cases(tmp_path), *flags)
    assert summary["accuracy"] == 1
    assert episode["turns"][0]["reply"] == "<think>The radio.</think>Final Answer: B"


def test_a_trained_model_keeps_its_rules(tmp_path, asker):
    flags = ["--method", "grpo", "--model", asker, *GENERATED, "--steps", 1, "--batch-size", 1]
    harness.run("train", *flags, "--dialogue.turns", 2, "--out", tmp_path / "run")
    _, episodes = evaluate(tmp_path, *GENERATED, "--model", tmp_path / "run", "--episodes", 8)
    assert max(len(episode["turns"]) for episode in episodes) == 2


def test_options_come_in_the_order_of_their_letters(tmp_path):
    flags = cases(tmp_path, options={"10": "z", "B": "y", "a": "x"}, prompt="Unused.")
    (written,), said = converted(flags[1], tmp_path / "out.parquet")
    assert written["prompt"][-1]["content"].endswith("{'a': 'x', 'B': 'y', '10': 'z'}")
    assert "will hold JSON Lines" in said


def test_a_person_pays_the_forfeit_too():
    last = play("dialogue:generated", "Question: fever?", flags=["--max-turns", 1])[-1]
    assert (last["done"], last["reward"]) == (True, -1)


def test_training_logs_the_forfeit_that_it_learns_from(tmp_path, asker):
    flags = ["--method", "grpo", "--model", asker, *GENERATED, "--steps", 1, "--batch-size", 2]
    harness.run(
        "train", *flags, "--max-context", 48, "--temperature", 0.3, "--out", tmp_path / "run"
    )
    episodes = harness.json_lines((tmp_path / "run" / "episodes.jsonl").read_text())
    assert {(e["end"], e["turns"][-1]["reward"], e["reward"]) for e in episodes} == {
        ("context_full", -1, -1)
    }
    assert harness.metrics(tmp_path / "run")[0]["reward"] == -1
