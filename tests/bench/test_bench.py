"""`espalier bench` does the work that it names. No test here depends on a speed."""

import pytest
from support import harness

SMALL = ["--prompt-tokens", 40, "--reply-tokens", 5, "--observed-tokens", 7, "--batch-size", 3]
BENCH = ["bench", "--memory", "200M", *SMALL]


@pytest.fixture(scope="module")
def results():
    lines = harness.json_lines(harness.run(*BENCH, "--shape", "tiny", "--json").stdout)
    return {line["work"]: line for line in lines}


def test_each_work_computes_its_tokens_and_a_shared_prompt_once(results):
    assert results["machine"]["flop_per_second"] > 0
    assert results["machine"]["bytes_per_second"] > 0
    assert {name: line["tokens"] for name, line in results.items() if name != "machine"} == {
        "prefill": 3 * 40,
        "decode": 3 * 5,
        "sft": 3 * 39,
        "grpo": 40 + 3 * 4,
        "turns": 40 + 3 * (6 * 5 + 5 * 7 - 1),
        "fresh": 3 * 2 * 44,
    }


def test_the_profile_counts_the_arithmetic_of_the_shape(results):
    flop = {op["name"]: op["flop"] for op in results["decode"]["operations"]}
    assert flop["linear"] == 2 * 15 * 3 * (4 * 96 * 96 + 3 * 96 * 192)
    assert flop["sample"] == 2 * 15 * 96 * 512
    assert flop["attention"] == 4 * 96 * 3 * 3 * sum(range(41, 46))
    assert results["decode"]["flop"] == sum(flop.values())


def test_an_update_reuses_the_forward_pass_of_its_rollouts(results):
    flop = {op["name"]: op["flop"] for op in results["turns"]["operations"]}
    assert flop["linear"] < 1.5 * flop["linear_backward"]  # a second one would make it 2


def test_a_tree_and_its_flat_trajectories_compute_their_tokens():
    work = ["--work", "tree", "--work", "flat", "--turns", 3, "--batch-size", 4]
    _, tree, flat = harness.json_lines(
        harness.run(*BENCH, "--shape", "tiny", *work, "--json").stdout
    )
    # The actor reads all but a path's last token, and the critic all but its last reply.
    assert flat["tokens"] == 4 * (2 * (40 + 2 * 12) + 4)
    assert tree["tokens"] == 2 * (40 + (2 + 4) * 12) + 4 * 4


def test_a_table_for_a_real_folder(tiny):
    table = harness.run(*BENCH, "--model", tiny, "--work", "sft", "--profile").stdout
    assert "GFLOP/s" in table
    assert "attention_backward" in table
    assert "decode" not in table


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--work", "nap"], 'unknown --work "nap"'),
        (["--shape", "gpt2", "--model", "x"], "either --shape or --model"),
        (["--shape", "llama3.1-8b"], "the weights need"),
        (["--shape", "tiny", "--prompt-tokens", 40000], "lower --prompt-tokens"),
        (
            [
                "--shape",
                "tiny",
                "--work",
                "decode",
                "--no-share-prompt",
                "--prompt-tokens",
                500,
                "--batch-size",
                8,
                "--memory",
                "31M",
            ],
            "do not fit",
        ),
    ],
)
def test_refusals(flags, words):
    assert words in harness.run(*BENCH, *flags, status=2).stderr


def test_an_environment_takes_the_steps_asked_for_within_its_cap_on_turns():
    command = ["bench", "--env", "babyai:Unlock", "--steps", 1000]
    [result] = harness.json_lines(harness.run(*command, "--json").stdout)
    assert result["steps"] == 1000
    assert 10 <= result["episodes"] < 20  # of 110 turns at most, which chance seldom wins
    assert result["steps_per_second"] == 1000 / result["seconds"]
    assert harness.run(*command).stdout.startswith("1000 steps at ")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--env", "babyai:GoTo", "--shape", "tiny"], "either --env or --shape"),
        (["--steps", 5], "need --env"),
        (harness.worker(), 'has no "actions" operation'),
    ],
)
def test_refusals_of_environments(flags, words):
    assert words in harness.run("bench", *flags, status=2).stderr


def test_an_environment_without_action_lists_is_refused(tmp_path):
    path = harness.write_records(tmp_path / "qa.jsonl", [{"question": "1 + 1?", "answer": "2"}])
    command = ["bench", "--env", f"qa:{path}", "--split", "train"]
    assert "lists no valid actions" in harness.run(*command, status=2).stderr
