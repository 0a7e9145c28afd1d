"""A planner and an executor at play."""

import json

import pytest
from support import harness, levels
from support.levels import SHORT
from support.mock_endpoint import completion, serve

COUNTER = """
import espalier

class Counter(espalier.Env):
    def reset(self, task):
        self.count = 0
        return espalier.Opening("At 0.", goal="Reach 4.", instructions="Say up.")

    def step(self, action):
        self.count += 1
        return espalier.Step(f"At {self.count}.", 0.25, done=self.count == 4)
"""


@pytest.fixture
def play(tmp_path):
    """The summary, the episode, and what each request held, given the replies in turn."""
    (tmp_path / "counter.py").write_text(COUNTER)

    def play(replies, *flags):
        left, out = list(replies), tmp_path / "episodes.jsonl"
        flags = ["--env", f"python:{tmp_path / 'counter.py'}:Counter", "--episodes", 1, *flags]
        with serve(lambda *_: completion(left.pop(0))) as server:
            flags += ["--model", server.url, "--strategy", "hierarchical", "--json", "--out", out]
            done = harness.run("eval", *flags)
        assert not left
        seen = [[message["content"] for message in r["messages"]] for r in server.requests]
        return json.loads(done.stdout), harness.json_lines(out.read_text())[0], seen

    return play


def test_each_level_sees_only_its_own(play):
    replies = ["Rise", "up; False", "it's up; True", " More\n", "up; false", "up; False"]
    summary, episode, seen = play(replies, *SHORT)
    first = "Plan. Reach 4.\nGroup action: []. Current observation: At 0."
    report = "Group action: ['up', \"it's up\"]. Current observation: At 2."
    assert seen == [
        [first],
        ["Act. Subtask: Rise\nObs: At 0."],
        ["Act. Subtask: Rise\nObs: At 0.", "up; False", "Obs: At 1."],
        [first, "Rise", report],
        ["Act. Subtask: More\nObs: At 2."],
        # Fault 3: the environment's end is the executor's too.
        ["Act. Subtask: More\nObs: At 2.", "up; false", "Obs: At 3."],
    ]
    assert [turn["action"] for turn in episode["turns"]] == ["up", "it's up", "up", "up"]
    assert [(s["turn"], s["finished"]) for s in episode["subtasks"]] == [(0, True), (2, False)]
    assert (episode["end"], episode["planned"], summary["reward"]) == ("terminated", True, 1)
    assert (summary["subtasks"], summary["subtasks_finished"]) == (2, 1)


def test_fault_4_a_sub_task_has_a_cap_and_bad_replies_are_counted(play):
    replies = ["Rise", "up; False", "up", "Again", "up; True"]
    summary, episode, seen = play(replies, *SHORT, "--executor.max-turns", 2, "--max-turns", 3)
    assert seen[3][-1] == "Group action: ['up']. Current observation: At 1."
    assert seen[4] == ["Act. Subtask: Again\nObs: At 1."]
    assert (summary["unparsed"], summary["reward"], episode["end"]) == (1, 0.5, "turn_limit")
    assert "semicolon" in play(["Rise", "up", "up; True"], "--max-turns", 2)[2][2][-1]


def test_the_window_is_the_executor_s_and_the_commands_may_be_left_out(play):
    replies = ["Rise", "up; False", "up; True", "More", "up; True"]
    flags = ["--window", 0, "--no-planner.sees-commands", "--max-turns", 3]
    _, _, seen = play(replies, *flags, "--planner.instruction", "", "--executor.instruction", "")
    assert seen[2:4] == [["Subtask: Rise\nObs: At 1."], ["Reach 4.\nAt 0.", "Rise", "At 2."]]


def test_another_model_may_execute(play):
    with serve(lambda *_: completion("up; True")) as executor:
        _, episode, seen = play(["a", "b", "c", "d"], "--executor.model", executor.url)
    assert len(seen) == len(executor.requests) == len(episode["turns"]) == 4


def test_the_expert_cannot_plan():
    flags = ["eval", *harness.ROOM, "--expert", "--strategy", "hierarchical"]
    assert "espalier cut" in harness.run(*flags, status=2).stderr


def test_fault_5_the_temperature_acts_and_a_trained_model_keeps_its_wording(tiny, tmp_path):
    def replies(*flags):
        out = tmp_path / "episodes.jsonl"
        flags = [*harness.ROOM, "--max-turns", 3, "--max-new-tokens", 12, "--episodes", 6, *flags]
        said = harness.run("eval", "--model", levels.appraised(tiny), *flags, "--out", out).stderr
        assert '--strategy "hierarchical"' in said and '--planner.instruction "Plan."' in said
        episodes = harness.json_lines(out.read_text())
        return [[part.get("ids") for part in e["subtasks"] + e["turns"]] for e in episodes]

    assert replies("--seed", 1) == replies("--seed", 2, "--concurrency", 1)
    assert replies("--seed", 1, "--temperature", 2) != replies("--seed", 2, "--temperature", 2)


def test_a_full_context_loses_the_oldest_sub_tasks_and_can_still_be_learned(tiny, tmp_path):
    model, out = levels.appraised(tiny), tmp_path / "long.jsonl"
    flags = [*harness.ROOM, "--model", model, "--max-context", 200, "--max-new-tokens", 12]
    flags += ["--episodes", 3, "--max-turns", 12, "--executor.max-turns", 1]
    harness.run("collect", *flags, "--out", out)
    assert any(s.get("dropped") for e in harness.json_lines(out.read_text()) for s in e["subtasks"])
    learning = ["--model", model, "--data", out, "--max-context", 200, "--steps", 1]
    harness.run("train", "--method", "glider", *learning, "--out", tmp_path / "run")
    ends = json.loads(harness.run("eval", *flags, "--overflow", "end", "--json").stdout)["ends"]
    assert ends["context_full"]


def test_grpo_trains_both_levels_and_methods_that_credit_turns_refuse(tiny, tmp_path):
    flags = ["train", "--model", levels.appraised(tiny), *harness.worker(), "--steps", 1]
    flags += ["--max-new-tokens", 12, "--max-turns", 2, "--batch-size", 2]
    harness.run(*flags, "--method", "grpo", "--out", tmp_path / "run")
    (line,) = harness.metrics(tmp_path / "run")
    assert line["tokens_trained"] == line["tokens_sampled"] and line["logp_gap"] == 0
    for method in ("gigpo", "ppo", "treepo"):
        said = harness.run(*flags, "--method", method, "--out", tmp_path / "no", status=2).stderr
        assert "cannot train a planner" in said


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_fault_2_the_plain_layout_encodes_each_part_alone_with_one_start(name, request, tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    real = request.getfixturevalue(name)
    for file in real.iterdir():
        (tmp_path / file.name).symlink_to(file)
    tokenizer = tokenizers.Tokenizer.from_file(str(real / "tokenizer.json"))
    start = ("<|endoftext|>", tokenizer.token_to_id("<|endoftext|>"))
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{start[0]} $A", special_tokens=[start]
    )
    (tmp_path / "tokenizer.json").unlink()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    end = json.loads((real / "config.json").read_text())["eos_token_id"]
    parts = ["Act. Subtask: op", "Obs: A do", "or; True", "Obs: Open."]
    roles = ["system", "user", "assistant", "user"]
    chat = [{"role": role, "content": part} for role, part in zip(roles, parts, strict=True)]
    a, b, c, d = (tokenizer.encode(part, add_special_tokens=False).ids for part in parts)
    (scored,) = harness.score(tmp_path, [{"messages": chat}], "--layout", "plain")
    assert scored["ids"] == [start[1], *a, *b, *c, end, *d]
