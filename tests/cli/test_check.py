"""`check` finds what training would, and trains nothing."""

import json
import os
import pty
import subprocess

import pytest
from support import harness


def chat(*texts, **more):
    roles = ("user", "assistant")
    return {"messages": [{"role": roles[i % 2], "content": t} for i, t in enumerate(texts)], **more}


def check(*flags, status=0):
    return json.loads(harness.run("check", *flags, "--json", "--threads", 1, status=status).stdout)


def learned(sequence):
    return "".join(t for t, loss in zip(sequence["tokens"], sequence["loss"], strict=True) if loss)


def test_the_marked_tokens_give_the_loss_of_the_first_step(tiny, tmp_path):
    records = [chat("go", "turn left", "and", "go forward"), {"text": "the red ball " * 20}]
    data = harness.write_records(tmp_path / "a.jsonl", records)
    flags = ["--model", tiny, "--data", data, "--max-context", 24, "--overlong", "truncate"]
    got = check(*flags, "--show", 2)["data"]
    sequences = [s for sample in got["samples"] for s in sample["sequences"]]
    assert learned(sequences[0]) == "turn left<|end|>go forward<|end|>"
    whole = len(harness.score(tiny, records[1:])[0]["ids"]) + 1
    assert (got["cut"], got["tokens_cut"], got["lengths"]["max"]) == (1, whole - 24, 24)
    scores = harness.score(tiny, [{"ids": s["ids"]} for s in sequences])
    losses = [
        -logp
        for s, score in zip(sequences, scores, strict=True)
        for logp, marked in zip(score["logprobs"], s["loss"][1:], strict=True)
        if marked
    ]
    assert got["tokens_with_loss"] == len(losses)
    harness.run("train", "--method", "sft", *flags, "--steps", 1, "--out", tmp_path / "run")
    assert harness.metrics(tmp_path / "run")[0]["loss"] == pytest.approx(sum(losses) / len(losses))


def test_every_bad_record_is_listed_with_the_message_that_training_gives(tiny, tmp_path):
    records = [chat("go", "left"), chat("go"), chat("go " * 600, "left"), {"a": 1}]
    records.append({"conversations": [{"from": "bot", "value": "a"}]})
    records.append({"messages": [{"role": " Ｕser.", "content": "a"}]})
    flags = ["--model", tiny, "--data", harness.write_records(tmp_path / "a.jsonl", records)]
    got = check(*flags, status=2)
    words = ["no token to learn", "do not fit", "record needs", 'from "bot"', 'write "user"']
    for line, (problem, word) in enumerate(zip(got["problems"], words, strict=True), 2):
        assert f"line {line}: " in problem and word in problem
    done = harness.run("train", "--method", "sft", *flags, "--out", tmp_path / "run", status=2)
    assert got["problems"][0] in done.stderr


def test_what_is_odd_is_counted(tiny, tmp_path):
    failed = {"end": "failed", "turns": []}
    records = [chat("go", "left"), chat("go", "left"), chat("go", ""), failed]
    records += [{"prompt": "go", "completion": "on"}, chat("a", "b", system="Be brief.")]
    records.append({"turns": [{"observation": "go", "reply": "to the", "cut_off": True}]})
    data = harness.write_records(tmp_path / "a.jsonl", records)
    held_out = harness.write_records(tmp_path / "b.jsonl", [chat("a", "c"), records[0]])
    got = check(data, "--model", tiny, "--eval-data", held_out)
    keys = ["repeated", "empty_reply", "skipped", "raw", "unread_system", "no_end_token"]
    assert [got["data"][key] for key in keys] == [1] * 6
    assert got["eval_data"]["in_training"] == 1 and got["warnings"][-1].endswith("b.jsonl, line 2")
    pair = harness.write_records(tmp_path / "c.jsonl", [{"chosen": "a b", "rejected": "a b"}])
    got = check(pair, "--model", tiny)["data"]
    assert (got["method"], got["same_sides"]) == ("dpo", 1)


def test_a_reply_of_weight_0_is_only_context(tiny, tmp_path):
    record = chat("go", "left", "no", "right")
    record["messages"][1]["weight"] = 0
    got = check(harness.write_records(tmp_path / "a.jsonl", [record]), "--model", tiny)
    assert learned(got["data"]["samples"][0]["sequences"][0]) == "right<|end|>"


def test_an_alpaca_record_is_a_prompt_and_a_question(tiny, tmp_path):
    record = {"instruction": "Add", "input": "3 4", "output": "007"}
    data = harness.write_records(tmp_path / "a.jsonl", [record, chat("Add\n\n3 4")])
    flags = ["--data", data, "--max-new-tokens", 1, "--json"]
    first, second = harness.json_lines(harness.run("generate", "--model", tiny, *flags).stdout)
    assert first["prompt_ids"] == second["prompt_ids"]
    harness.write_records(data, [record])
    done = harness.run("play", "--env", f"qa:{data}", "--json", stdin="007\n")
    opening, step = harness.json_lines(done.stdout)
    assert (opening["observation"], step["reward"]) == ("Add\n\n3 4", 1)


@pytest.mark.parametrize(("no_colour", "want"), [("", "\033[30;42mIt is 4."), ("1", "⟦It is 4.")])
def test_a_terminal_gets_colour(no_colour, want, tiny):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": no_colour}
    subprocess.run([harness.PROGRAM, "check", tiny], stdout=theirs, env=env, check=True)
    assert want in os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)


def test_a_model_plays_and_only_its_replies_carry_loss(tiny):
    got = check(*harness.ROOM, "--model", tiny, "--max-turns", 2, "--max-new-tokens", 3)["env"]
    assert (got["player"], got["episodes"], got["turns"]) == ("model", 2, 4)
    assert 4 <= got["tokens_with_loss"] <= 12 < got["tokens"]


def test_the_expert_plays_a_file_of_questions(tmp_path):
    (tmp_path / "a.csv").write_text("Question;Answer;Split\nWho?;007;train\nWhy?;1,5;test\n")
    got = check(tmp_path / "a.csv")["env"]
    assert (got["tasks"], got["successes"]) == ({"train": 1, "dev": 0, "test": 1}, 2)


def test_a_worker_that_breaks_or_varies_is_found(tmp_path):
    script = tmp_path / "worker.sh"
    script.write_text(
        'while read -r line; do case "$line" in *reset*) n=$((n + 1));'
        ' echo "{\\"observation\\":\\"$$ $n\\"}";; *) echo "$1";; esac; done'
    )
    step = json.dumps({"observation": "o", "reward": 0, "done": True})
    assert "may play different tasks" in check("--env", f"exec:sh {script} '{step}'")["warnings"][0]
    assert "JSON" in check("--env", f"exec:sh {script} oops", status=2)["problems"][0]


BAD_RECIPE = """
stages:
  play: {command: collect, env: "babyai:Nowhere", expert: true}
  start: {command: init, data: "${here}/bad.csv"}
  score: {command: eval, model: "${play}"}
  clone: {command: train, method: sft, model: "${start}", data: "${start}", dpo.beta: 1}
  list: {command: envs}
  more: {command: train, method: grpo, model: "${list}", chat_template: none.jinja}
"""


def test_a_recipe_is_checked_stage_by_stage_and_nothing_is_written(tmp_path):
    (tmp_path / "r.yaml").write_text(BAD_RECIPE)
    (tmp_path / "bad.csv").write_text("text,n\na\n")
    done = harness.run("check", "r.yaml", "--json", cwd=tmp_path, status=2)
    got = json.loads(done.stdout)
    want = [
        ("play", "Nowhere"),
        ("start", "bad.csv, line 2"),
        ("score", "--env is missing"),
        ("score", "model: the stage play writes a file of records"),
        ("clone", "data: the stage start writes a model"),
        ("more", "give --env"),
        ("more", "model: it is empty"),
        ("more", "there is no none.jinja"),
    ]
    for problem, (stage, words) in zip(got["problems"], want, strict=True):
        assert problem.startswith(f"stage {stage}: ") and words in problem
    assert got["warnings"] == ["stage clone: --dpo.beta has no effect on sft"]
    assert sorted(os.listdir(tmp_path)) == ["bad.csv", "r.yaml"]


def test_a_recipe_s_records_must_be_chats_only_for_a_stage_that_learns_chats(tmp_path):
    harness.write_records(tmp_path / "a.jsonl", [{"instruction": "a", "output": "b", "history": 1}])
    (tmp_path / "r.yaml").write_text(
        "stages:\n  start: {command: init, data: a.jsonl}\n"
        '  read: {command: train, method: lm, model: "${start}", data: a.jsonl}\n'
        '  clone: {command: train, method: sft, model: "${start}", data: a.jsonl}\n'
    )
    done = harness.run("check", "r.yaml", "--json", cwd=tmp_path, status=2)
    (problem,) = json.loads(done.stdout)["problems"]
    assert problem.startswith("stage clone: ") and "line 1" in problem and "history" in problem


def test_a_recipe_s_environment_is_tried_with_each_stage_s_options(tmp_path):
    harness.write_records(tmp_path / "q.jsonl", [{"question": "Who?", "answer": "Me"}])
    (tmp_path / "r.yaml").write_text(
        'defaults: {expert: true, env: "qa:q.jsonl"}\n'
        "stages:\n  a: {command: eval}\n  b: {command: eval, qa.match: numeric}\n"
    )
    done = harness.run("check", "r.yaml", "--json", cwd=tmp_path, status=2)
    assert [problem[:8] for problem in json.loads(done.stdout)["problems"]] == ["stage b:"]


@pytest.mark.parametrize(
    "flags",
    [
        "--method grpo --data a.jsonl",
        "--method sft --env locks:1",
        "--method grpo --env hunt:2",
        "--method grpo --env locks:1 --eval-env nowhere:1",
        "--method sft --data a.jsonl --lora-targets nothing",
    ],
)
def test_what_train_refuses_at_once_is_a_problem_in_the_same_words(flags, tiny, tmp_path):
    harness.write_records(tmp_path / "a.jsonl", [{"text": "go left"}])
    words = [*flags.split(), "--model", tiny]
    said = harness.run("train", *words, "--out", "run", cwd=tmp_path, status=2).stderr
    done = harness.run("check", *words, "--json", cwd=tmp_path, status=2)
    (problem,) = json.loads(done.stdout)["problems"]
    assert problem in said


@pytest.mark.parametrize(
    ("record", "has_model", "words"),
    [
        ({"foo": 1}, False, "none of these members"),
        (
            {"question": "Who?", "context": "I did.", "answer": "I"},
            False,
            'show the model "context"',
        ),
        ({"instruction": "go", "output": "left", "text": "go left"}, True, 'learned from "text"'),
    ],
)
def test_members_that_would_be_ignored_are_warned_of(record, has_model, words, tiny, tmp_path):
    data = harness.write_records(tmp_path / "a.jsonl", [record])
    assert any(words in said for said in check(data, *["--model", tiny] * has_model)["warnings"])


def test_learning_the_test_split_is_warned_of_once(tiny, tmp_path):
    splits = ["train", "test", "test"]
    data = harness.write_records(tmp_path / "a.jsonl", [{"text": "go", "split": s} for s in splits])
    flags = ["--method", "sft", "--model", tiny, "--data", data]
    assert check(*flags)["data"]["test_split"] == 2
    said = harness.run("train", *flags, "--eval-data", data, "--out", tmp_path / "run").stderr
    assert said.count("test split") == 1 and "a.jsonl, line 2: a record of the test" in said


@pytest.mark.parametrize("name", ["demo", "atpo", "ttexplore", "team-magrpo", "world-model"])
def test_a_shipped_recipe_that_needs_nothing_is_sound(name):
    got = check(name)
    assert got["warnings"] == [] and "after" in got["recipe"]["stages"]


def test_a_pipe_is_read_once_and_a_spreadsheet_s_txt_is_a_table(tiny, tmp_path):
    flags = ["check", "--model", tiny, "--data", "/dev/stdin", "--json", "--block-length", 4]
    done = harness.run(*flags, "--method", "lm", stdin="go to the red ball " * 9)
    assert json.loads(done.stdout)["data"]["samples"]
    (tmp_path / "a.txt").write_text("Prompt\tCompletion\ngo\t left\n")
    assert check(tmp_path / "a.txt")["data"]["format"] == "TSV"
