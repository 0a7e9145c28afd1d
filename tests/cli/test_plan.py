"""plan, and LightBulb's command line."""

import json
import re
import shlex
import sys

import pytest
from support import bert, harness, mock_endpoint

QUICK = ["--thoughts.tokens", 4, "--max-new-tokens", 4]
OUTLINE = {"go to the red ball": {"turn left": None, "drop": ["key", "box"]}, "grey": "wall"}


def plan(*flags, **options):
    return harness.json_lines(harness.run("plan", "--json", *flags, **options).stdout)


def verifier(folder, expression):
    """A program that logs each request `r`, and prints that expression."""
    (folder / "verifier.py").write_text(
        "import json, sys\nfor line in sys.stdin:\n"
        f"    open({str(folder / 'asked')!r}, 'a').write(line)\n"
        f"    r = json.loads(line)\n    print({expression}, flush=True)\n"
    )
    return ["--thoughts.verifier", shlex.join([sys.executable, str(folder / "verifier.py")])]


@pytest.fixture
def outline(tmp_path):
    (tmp_path / "outline.json").write_text(json.dumps(OUTLINE))
    return ["--thoughts.file", tmp_path / "outline.json"]


def test_a_puzzle_shows_its_steps_and_then_its_answer(world_model):
    for flags in [], ["--model", world_model]:
        shown = harness.run("plan", "--query", "4 5 6 10", *flags).stdout
        assert re.fullmatch(r"Thoughts:\n(  \d\. .*\n){3}Answer \(verified\): .* = 24\n", shown)
    assert "No solution was found" in harness.run("plan", "--query", "1, 1, 1, 1").stdout


def test_an_environments_task_is_planned():
    (result,) = plan("--env", "locks:2", "--task", 5, "--search.simulations", 400)
    assert result["verified"] and result["answer"] == "It opens."
    assert result["thoughts"][-1].startswith("use ")


@pytest.mark.parametrize("algorithm", ["mcts", "beam"])
def test_free_text_is_thought_about_and_labelled_unverified(algorithm, parrot):
    flags = ["--model", parrot, *QUICK, "--search.algorithm", algorithm]
    first, puzzle, again = plan(*flags, stdin="go <|end|>\n\n1 2 3 4\ngo <|end|>\n")
    assert first == again and puzzle["scored_by"] == "environment"
    assert len(first["thoughts"]) == 4 and all(first["thoughts"]) and first["answer"]
    assert (first["verified"], first["scored_by"]) == (False, "likelihood") and 0 < first[
        "score"
    ] < 1
    shown = harness.run("plan", *flags, "--query", "go <|end|>").stdout
    assert shown.index(first["thoughts"][0]) < shown.index("Answer (unverified")


def test_a_verifier_overrules_the_likeliest_thoughts(parrot, outline, tmp_path):
    flags = ["--model", parrot, "--query", "go", *QUICK, *outline]
    assert plan(*flags)[0]["thoughts"] == ["go to the red ball", "turn left"]
    (result,) = plan(*flags, *verifier(tmp_path, "int(r['thoughts'][-1] == 'box')"))
    assert result["thoughts"] == ["go to the red ball", "drop", "box"] and result["verified"]
    asked = harness.json_lines((tmp_path / "asked").read_text())
    assert asked[-1] == {key: result[key] for key in ("query", "thoughts", "answer")}
    assert len(asked) == result["evaluations"]


@pytest.mark.parametrize("algorithm", ["mcts", "beam", "breadth"])
def test_the_best_checked_answer_wins_at_any_depth(algorithm, parrot, outline, tmp_path):
    scores = verifier(tmp_path, "0.9 if r['thoughts'] == ['grey'] else 0.2")
    flags = ["--model", parrot, "--query", "go", *QUICK, *outline, *scores]
    (result,) = plan(*flags, "--search.algorithm", algorithm)
    assert (result["thoughts"], result["score"], result["verified"]) == (["grey"], 0.9, False)
    assert plan(*flags, "--search.budget", 1)[0]["evaluations"] == 1


def test_a_judge_scores_the_thoughts(parrot, outline):
    def judge(request, _):
        good = "Step 2: wall" in request["messages"][0]["content"]
        return mock_endpoint.completion(f"Score: {9 if good else 1}")

    with mock_endpoint.serve(judge) as server:
        flags = ["--judge.model", server.url]
        (result,) = plan("--model", parrot, "--query", "go", *QUICK, *outline, *flags)
    assert (result["thoughts"], result["score"]) == (["grey", "wall"], 0.9)
    assert (result["scored_by"], result["verified"]) == ("judge", False)


def test_a_world_model_of_text_gives_the_priors(drafters, tmp_path):
    (tmp_path / "two.json").write_text(json.dumps(["left then the go", "and then turn left"]))
    flags = ["--query", "go", "--thoughts.file", tmp_path / "two.json", "--search.simulations", 0]
    (result,) = plan(*flags, "--thoughts.world-model", drafters["text-world-model"])
    assert result["thoughts"] == ["and then turn left"]
    done = harness.run("plan", *flags, "--thoughts.world-model", drafters["draft"], status=2)
    assert "holds draft heads" in done.stderr


def test_plan_refuses_bad_input(parrot, tmp_path):
    def refusal(*flags, status=2):
        return harness.run("plan", *flags, status=status).stderr

    flags = ["--model", parrot, "--query", "go", *QUICK]
    (tmp_path / "bad.json").write_text('{"a": {"b": [3]}}')
    assert 'bad.json: below "a": below "b": 3 is no thought' in refusal(
        *flags, "--thoughts.file", tmp_path / "bad.json"
    )
    assert "from 0 to 1" in refusal(*flags, *verifier(tmp_path, "7"))
    assert "the verifier: exited" in refusal(*flags, "--thoughts.verifier", "false", status=1)
    assert "give --model" in refusal("--query", "why?")
    assert "has no query" in refusal("--model", parrot)
    assert "shorten the query" in refusal(*flags, "--query", "go " * 600)


def bulb(task, folder, *flags, **options):
    return harness.run("lightbulb", "--task", task, *flags, cwd=folder, **options)


def commands_of(done):
    lines = [line for line in done.stderr.splitlines() if line.startswith("espalier ")]
    return [shlex.split(line)[1:] for line in lines]


def test_lightbulbs_five_tasks_are_the_commands_that_they_show(tiny, chants, tmp_path):
    flags = ["--model_name", tiny, "--dataset_name", chants, "--steps", 3, "--max_length", 16]
    lm, heads, text = commands_of(bulb("train_llm_world", tmp_path, *flags))
    assert {"--method=lm", "--batch-size=4", "--accumulation-steps=4", "--lr=0.0001"} <= set(lm)
    assert {"--method=draft", "--model=models/language_model", "--draft.depth=3"} <= set(heads)
    assert "--method=text-world-model" in text
    flags = ["--episodes", 100, "--loss.off", "kl", "--additional_args", "--world.positions 4"]
    bulb("train_world_model", tmp_path, *flags)
    config = (tmp_path / "models" / "world_model" / "config.yaml").read_text()
    assert all(
        f"\n{line}\n" in config for line in ["steps: 2", 'loss.off: "kl"', "world.positions: 4"]
    )

    for task, flags, expected in [
        ("inference_llm", [], "--decode=multi-token"),
        ("train_llm_world", ["--mode", "inference", "--decode", "mcts"], "--search.extension=3"),
        ("inference_world_model", [], "--search.simulations=50"),
        ("inference_world_model", ["--inference_mode", "world_model"], "--latent"),
        ("inference_world_model", ["--inference_mode", "without_world_model"], "--decode=beam"),
        ("advanced_inference", [], "--search.alpha=0.1"),
    ]:
        for query in "go to the ball", "4 5 6 10":
            done = bulb(task, tmp_path, "--query", query, "--max_length", 5, *flags)
            (command,) = commands_of(done)
            assert expected in command or (expected == "--latent" and "go" in query)
            assert harness.run(*command, cwd=tmp_path).stdout == done.stdout != ""
    asked = bulb("inference_llm", tmp_path, "--json", "--max_length", 4, stdin="go\nturn\n")
    assert len(harness.json_lines(asked.stdout)) == 2


def test_lightbulb_keeps_its_drafters_in_step_with_their_model(tiny, chants, tmp_path):
    def uses_heads():
        done = bulb("inference_llm", tmp_path, "--query", "go", "--max_length", 4)
        return "--draft=models/draft" in commands_of(done)[0]

    flags = ["--model_name", tiny, "--dataset_name", chants, "--max_length", 16]
    bulb("train_llm_world", tmp_path, *flags, "--steps", 1)
    assert "is now" not in bulb("train_llm_world", tmp_path, *flags, "--steps", 1).stderr
    bulb("train_llm_world", tmp_path, *flags, "--steps", 2, "--train_mode", "language_model")
    assert not uses_heads()
    assert "models/draft.old" in bulb("train_llm_world", tmp_path, *flags, "--steps", 2).stderr
    assert uses_heads()
    (tmp_path / "models" / "draft" / "unfinished").touch()
    assert not uses_heads()


def test_lightbulb_trains_an_encoder_and_will_not_generate_with_it(chants, tmp_path):
    flags = ["--custom_data_paths", chants, chants, "--steps", 1, "--max_length", 16]
    (command,) = commands_of(
        bulb("train_llm_world", tmp_path, "--model_name", bert.save(tmp_path / "b"), *flags)
    )
    assert {"--method=mlm", f"--data={chants}", f"--more-data={chants}"} <= set(command)
    assert "cannot generate" in bulb("inference_llm", tmp_path, "--query", "go", status=2).stderr
    assert "--task is missing" in harness.run("lightbulb", status=2).stderr
